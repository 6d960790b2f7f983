"""The image that the network compares with the keyframe."""

import cv2
import numpy as np

from terdnet_ros.alignment.warp import Lookup
from terdnet_ros.frames import Array, size_of


def in_view_of(reference: Array, live: Array, to_live: Lookup) -> Array:
    """The warped live image. Where it shows nothing, the reference stands in: no change there."""
    lookup = to_live.resized(size_of(reference), size_of(live))
    return with_stand_in(reference, lookup.fetch(live, cv2.INTER_CUBIC), lookup.visible)


def with_stand_in(reference: Array, warped: Array, visible: Array) -> Array:
    mask = visible.view(np.uint8)
    # In its own light the stand-in would leave a seam, along which the network sees change.
    after, before = (np.add(cv2.mean(image, mask)[:3], 1) for image in (warped, reference))
    return cv2.copyTo(warped, mask, cv2.transform(reference, np.diag(after / before)))
