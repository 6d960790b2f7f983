"""Telling images that show too little, which must become neither keyframes nor changes."""

import cv2
import numpy as np

from terdnet_ros.errors import InputError, UnusableImageError
from terdnet_ros.frames import Array, check_size, resized

_MIN_SIDE = 32
_JUDGED_PIXELS = 320 * 240
# Blurring a sharp image weakens its strongest edges threefold. A blurred one has little to lose.
_MIN_SHARPNESS = 1.25


def check_usable(image: Array) -> None:
    """Raise UnusableImageError, naming the fault, for a uint8 RGB image that has one."""
    if not isinstance(image, np.ndarray):
        raise InputError(f"An image must be a uint8 RGB array, not {type(image).__name__}.")
    if image.dtype != np.uint8 or image.shape[2:] != (3,):
        raise InputError(f"An image must be uint8 RGB (H, W, 3), not {image.dtype} {image.shape}.")
    rows, columns = image.shape[:2]
    check_size(columns, rows)
    if min(rows, columns) < _MIN_SIDE:
        raise UnusableImageError(f"the image is {columns}x{rows}, under {_MIN_SIDE} px on a side")
    scale = min(np.sqrt(_JUDGED_PIXELS / (rows * columns)), 1)
    size = round(scale * columns), round(scale * rows)
    grey = resized(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size)
    shares = cv2.calcHist([grey], [0], None, [256], [0, 256]).cumsum() / grey.size
    darkest, dark, bright, brightest = np.searchsorted(shares, [0.001, 0.03, 0.99, 0.999])
    if bright < 12:
        raise UnusableImageError("the image is black")
    if dark > 247:
        raise UnusableImageError("the image is saturated")
    if brightest - darkest < 6:
        raise UnusableImageError("the image is blank")
    sharp = grey.astype(np.float32)
    blurred = cv2.GaussianBlur(sharp, (0, 0), 3)
    if _strongest_edges(sharp) < _MIN_SHARPNESS * _strongest_edges(blurred):
        raise UnusableImageError("the image is badly blurred")


def _strongest_edges(grey: Array) -> float:
    strength = cv2.magnitude(cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1))
    rank = strength.size // 1000 + 1
    # The rank-th of a sample is no higher, so it spares sorting all the weak ones.
    floor = np.sort(strength.ravel()[::17])[-rank]
    return float(np.sort(strength[strength >= floor])[-rank])
