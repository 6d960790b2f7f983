"""Edits that a user makes to a map, by command or by service."""
