"""Recognising patches that leftover parallax alone could have raised."""

import cv2
import numpy as np

from terdnet_ros.frames import Array

# A patch is sure if its mean score falls short of 1 by less than this share of its outline's.
_DOUBT = 1 / 3


def may_be_parallax(scores: Array, outline: float, slack: Array) -> Array:
    """True on each flagged patch that is narrower than its slack, and not sure.

    Beside a near object each view shows a strip that the other hides. Without depth, such a strip
    cannot be told from a faint small change.
    """
    flagged = scores > outline
    labels: Array
    count, labels = cv2.connectedComponents(flagged.view(np.uint8))
    areas, slacks, sums = (
        np.bincount(labels[flagged], weights[flagged], count)
        for weights in (flagged, slack, scores)
    )
    doubtful = (areas**1.5 < slacks) & (areas - sums > _DOUBT * (1 - outline) * areas)
    return doubtful[labels]
