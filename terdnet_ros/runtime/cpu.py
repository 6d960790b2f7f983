"""What this CPU offers. Choices go by its flags, not by a timing, so that they never vary."""

import os
from pathlib import Path

import cv2
import psutil

_DESCRIPTION = Path("/proc/cpuinfo")


def has_any(*flags: str) -> bool:
    return _DESCRIPTION.exists() and not set(flags).isdisjoint(_DESCRIPTION.read_text().split())


def threads() -> int:
    """Left to themselves, runtimes overlook a container's limit."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    allowed = cv2.getNumberOfCPUs()
    return int(asked) if asked.isdigit() else min(allowed, psutil.cpu_count(False) or allowed)
