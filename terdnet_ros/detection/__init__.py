"""Comparing two images of one place."""
