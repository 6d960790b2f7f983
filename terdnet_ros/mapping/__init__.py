"""The keyframe map, and where the camera was at a given time."""
