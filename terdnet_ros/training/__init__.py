"""Training a decoder on synthetic changes."""
