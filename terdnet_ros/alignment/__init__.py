"""Bringing two images of one place into one view."""
