"""Drawing a change on the live image."""

import cv2
import numpy as np

from terdnet_ros.errors import InputError
from terdnet_ros.frames import Array, Change
from terdnet_ros.images import Picture, as_rgb

_RED = (255, 40, 40)


def draw_overlay(image: Picture, change: Change) -> Array:
    """Change is tinted and outlined in red; pixels that were not compared are dimmed."""
    overlay = np.array(as_rgb(image))
    if overlay.shape != (*change.mask.shape, 3) or overlay.dtype != np.uint8:
        raise InputError("An overlay is drawn on the later of the two images that were compared.")
    changed = change.mask > 0
    overlay[changed] = overlay[changed] // 2 + np.array(_RED, np.uint8) // 2
    overlay[change.valid == 0] //= 3
    outlines, _ = cv2.findContours(change.mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(overlay, outlines, -1, _RED, 2)
