"""Whether white or black marks change. Copies of one data set differ in that."""

import logging
from collections.abc import Sequence

import cv2
import numpy as np

from terdnet_ros.errors import InputError
from terdnet_ros.frames import resized
from terdnet_ros.image_files import read_rgb
from terdnet_ros.sources.pairs import LabelledPair, Polarity, read_mask

_LOG = logging.getLogger(__name__)
_SAMPLED, _SIZE = 24, (128, 96)
_SURELY_CHANGE = 0.4  # A smaller share of a set's pixels is not its background.
_CLEARLY = 1.15


def polarity_of(pairs: Sequence[LabelledPair]) -> Polarity:
    """Change is the smaller part of a set, and the part in which t0 and t1 differ more."""
    pairs = pairs[:: len(pairs) // _SAMPLED + 1]
    white = np.array([read_mask(pair.masks[0], _SIZE) for pair in pairs])
    if white.mean() < _SURELY_CHANGE or white.all():
        return "white"
    differences = np.array(
        [cv2.absdiff(*(resized(read_rgb(path), _SIZE) for path in (p.t0, p.t1))) for p in pairs]
    )
    under_white, under_black = (differences[part].mean() + 1 for part in (white, ~white))
    folder = pairs[0].masks[0].parent
    if under_white > _CLEARLY * under_black:
        return "white"
    if under_black > _CLEARLY * under_white and white.mean() > 0.5:
        _LOG.info("In %s, black is taken for change.", folder)
        return "black"
    raise InputError(
        f"Cannot tell whether white or black marks change in {folder}: {white.mean():.0%} of the "
        f"pixels are white, and the images differ by {under_white:.0f} levels there and by "
        f"{under_black:.0f} elsewhere. Give --polarity."
    )
