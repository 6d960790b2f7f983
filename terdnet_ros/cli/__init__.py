"""The terdnet command: argument parsing and printing."""
