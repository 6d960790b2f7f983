"""What this CPU offers. Choices go by its flags, not by a timing, so that they never vary."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import cv2
import psutil
from threadpoolctl import ThreadpoolController

_DESCRIPTION = Path("/proc/cpuinfo")


def flags() -> set[str]:
    text = _DESCRIPTION.read_text() if _DESCRIPTION.exists() else ""
    return set(" ".join(re.findall(r"^flags\s*:(.*)", text, re.MULTILINE)).split())


def has_any(*wanted: str) -> bool:
    return not flags().isdisjoint(wanted)


def threads() -> int:
    """Left to themselves, runtimes overlook a container's limit."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    allowed = cv2.getNumberOfCPUs()
    return int(asked) if asked.isdigit() else min(allowed, psutil.cpu_count(False) or allowed)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Also a decorator. After each small product, NumPy's threads would spin beside the network."""
    with _blas().limit(limits=1):
        yield


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(internal_api="openblas")
