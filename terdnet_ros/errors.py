"""Failures that a user can act on. Their messages are shown without a traceback."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# torch, ONNX Runtime, OpenVINO and OpenCV share no type for it.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|bad_alloc|(can't|failed to) allocate|ALLOC_FAILED", re.IGNORECASE
)


class TerdnetError(Exception):
    """Base of every expected failure."""


class InputError(TerdnetError):
    """An image, bag, file or setting cannot be used."""


class NoPoseError(TerdnetError):
    """The camera's pose at an image's stamp is unknown."""


class PoseNotYetError(NoPoseError):
    """The pose is unknown for now, but a message still under way may bring it."""


class NotLinkedError(PoseNotYetError):
    """TF has no chain between two frames."""


class NotAlignedError(TerdnetError):
    """Two images cannot be brought into one view."""


class UnusableImageError(TerdnetError):
    """An image shows too little to compare."""


class MapError(TerdnetError):
    """The keyframe map cannot be read or written."""


class ModelError(TerdnetError):
    """The network cannot be loaded or gave no usable output."""


class RetentionError(TerdnetError):
    """The misalignment test kept too little of the score."""


@contextmanager
def exiting_with_a_message(prefix: str) -> Iterator[None]:
    """Only a fault of this package's own ends in a traceback."""
    try:
        yield
    except Exception as error:
        if explanation := explained(error):
            print(f"{prefix}: {explanation}", file=sys.stderr)
            sys.exit(1)
        raise


def explained(error: Exception) -> str:
    """Empty unless the user can act on it."""
    if isinstance(error, TerdnetError | OSError):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        return (
            f"{error}. Activate the Python environment that this package was installed with, "
            "and source ROS and the workspace if you use them."
        )
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return (
            f"Out of memory ({error!s:.200}). Free some, or choose model terdnet-fast, "
            "smaller images or another device."
        )
    return ""
