"""Recognising patches that leftover parallax alone could have raised."""

import numpy as np
from scipy import ndimage

from terdnet_ros.frames import Array

_SURE = 0.9  # A patch's mean score.


def may_be_parallax(scores: Array, threshold: float, slack: Array) -> Array:
    """True on each flagged patch that is narrower than its slack, and not sure.

    Beside a near object each view shows a strip that the other hides. Without depth, such a strip
    cannot be told from a faint small change.
    """
    labels, count = ndimage.label(scores > threshold, np.ones((3, 3)))
    areas, slacks, sums = (
        np.bincount(labels.ravel(), weights, count + 1)
        for weights in (None, slack.ravel(), scores.ravel())
    )
    doubtful = (areas**1.5 < slacks) & (sums < _SURE * areas)
    doubtful[0] = False
    return doubtful[labels]
