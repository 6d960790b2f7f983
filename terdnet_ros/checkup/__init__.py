"""What `terdnet doctor` looks at, but for the live topics."""
