"""16-bit images as 8 bits.

The scale depends on the view alone, so a keyframe and a frame from another day get the same one. It
changes smoothly with the view, so it never flickers between two frames.
"""

import cv2
import numpy as np

from terdnet_ros.errors import InputError
from terdnet_ros.frames import Array

_SAMPLES = 20_000
_STRAY = 2  # Percent at either end: dead pixels, lamps, or rows of telemetry.
# From the brightest level to white. Sensors fill 8, 10, 12, 14 or 16 bits, and ramps join those.
_BRIGHTEST = [level for bits in (8, 10, 12, 14, 16) for level in (2 ** (bits - 1), 2**bits - 1)]
_WHITE = np.repeat(_BRIGHTEST[1::2], 2)
# The darkest level over the median. A photo has shadows, and a thermal image nothing near 0 K.
_PHOTO, _THERMAL = 0.6, 0.8
_SPAN_IN_IQRS = 6
_COARSE = (16, 12)


def to_8_bits(image: Array) -> Array:
    if image.dtype == np.uint8:
        return image
    if image.dtype != np.uint16:
        raise InputError(f"its pixels are {image.dtype}, not 8 or 16-bit integers")
    black, span = _window(image)
    return cv2.convertScaleAbs(image.clip(black), alpha=255 / span, beta=-255 / span * black)


def _window(image: Array) -> tuple[int, float]:
    """The level that becomes black, and how far above it white lies."""
    step = max(round(np.sqrt(image.size / _SAMPLES)), 1) | 1  # Odd, to meet all of a Bayer cell.
    sample = image[::step, ::step]
    levels = sample[sample > 0]  # Rectification leaves a border of zeros.
    if not levels.size:  # A mask may have set pixels between those.
        return 0, 255
    darkest, median, brightest = np.percentile(levels, [_STRAY, 50, 100 - _STRAY])
    white = float(np.interp(brightest, _BRIGHTEST, _WHITE))
    if not (stretch := np.interp(darkest / median, [_PHOTO, _THERMAL], [0, 1])):
        return 0, white
    # Twice, so that something very hot or cold that comes into view leaves the rest as it was.
    centre, spread = _centre_and_spread(levels)
    centre, spread = _centre_and_spread(levels[abs(levels - centre) <= _SPAN_IN_IQRS / 2 * spread])
    span = np.clip(_SPAN_IN_IQRS * spread, 255, white)
    scene = np.clip(image.astype(np.float32), centre - span / 2, centre + span / 2)
    if np.ptp(cv2.resize(scene, _COARSE, interpolation=cv2.INTER_AREA)) < 0.7 * spread:
        return 0, white  # Only noise, as behind a closed shutter, which has to stay blank.
    span = white * (span / white) ** stretch
    return round(np.clip(centre - span / 2, 0, white - span)), float(span)


def _centre_and_spread(levels: Array) -> tuple[float, float]:
    low, median, high = np.percentile(levels, [25, 50, 75]).tolist()
    return median, high - low
