"""Filling the holes in a map of values."""

import cv2
import numpy as np

from terdnet_ros.frames import Array, size_of


def fill_smoothly(values: Array, known: Array) -> Array:
    """Each unknown value becomes a mean of the nearest known ones. `known` is bool (H, W)."""
    if known.all():
        return values
    weights = known.astype(np.float32)
    return _fill(np.where(known, values, np.float32(0)), weights)


def _fill(weighted: Array, weights: Array) -> Array:
    if weights.min() > 0 or weights.size == 1:
        return weighted / np.maximum(weights, 1e-12)
    coarse = _fill(cv2.pyrDown(weighted), cv2.pyrDown(weights))
    return weighted + (1 - weights) * cv2.resize(coarse, size_of(weights))
