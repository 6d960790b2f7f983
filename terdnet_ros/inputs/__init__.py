"""From messages, bags and folders to frames."""
