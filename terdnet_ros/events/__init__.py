"""From the regions of many frames to one event for each changed thing."""
