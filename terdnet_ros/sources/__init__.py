"""Recorded and live input, turned into frames and pairs."""
