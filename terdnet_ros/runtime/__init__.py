"""Running a network fast on a device."""
