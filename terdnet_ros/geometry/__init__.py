"""Cameras, poses, views and warps."""
