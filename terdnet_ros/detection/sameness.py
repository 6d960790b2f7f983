"""Finding where two aligned images are the same, and so cannot have changed."""

import cv2
import numpy as np

from terdnet_ros.frames import Array

_NOISE_LEVELS = 6
_REACH = np.ones((7, 7), np.uint8)


def is_same(a: Array, b: Array) -> Array:
    """True where nothing nearby differs by more than sensor noise, for uint8 RGB images.

    Attention spreads an object into the features of the whole image. On a background that is
    otherwise identical, the decoder takes that for change.
    """
    red, green, blue = cv2.split(cv2.absdiff(cv2.blur(a, (3, 3)), cv2.blur(b, (3, 3))))
    return cv2.dilate(np.maximum(np.maximum(red, green), blue), _REACH) <= _NOISE_LEVELS
