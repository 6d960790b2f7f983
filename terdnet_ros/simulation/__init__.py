"""Rendered routes with true masks."""
