"""Recognising patches that leftover parallax alone could have raised."""

import numpy as np
from scipy import ndimage

from terdnet_ros.frames import Array

# A patch is sure if its mean score falls short of 1 by less than this share of its outline's.
_DOUBT = 1 / 3


def may_be_parallax(scores: Array, outline: float, slack: Array) -> Array:
    """True on each flagged patch that is narrower than its slack, and not sure.

    Beside a near object each view shows a strip that the other hides. Without depth, such a strip
    cannot be told from a faint small change.
    """
    labels, count = ndimage.label(scores > outline, np.ones((3, 3)))
    areas, slacks, sums = (
        np.bincount(labels.ravel(), weights, count + 1)
        for weights in (None, slack.ravel(), scores.ravel())
    )
    doubtful = (areas**1.5 < slacks) & (areas - sums > _DOUBT * (1 - outline) * areas)
    doubtful[0] = False
    return doubtful[labels]
