"""From scores to a mask and its regions."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from terdnet_ros.alignment.aligner import AlignedPair
from terdnet_ros.config import ModelConfig
from terdnet_ros.frames import Array, Change, Region, image_size
from terdnet_ros.geometry.warp import RemapGrid
from terdnet_ros.models.spec import ModelSpec
from terdnet_ros.timing import stage

_NOISE_LEVELS = 6
_REACH = np.ones((7, 7), np.uint8)

# A patch is sure if its mean score falls short of 1 by less than this share of its outline's.
_DOUBT = 1 / 3


def is_same(a: Array, b: Array) -> Array:
    """True where nothing nearby differs by more than sensor noise, for uint8 RGB images.

    Attention spreads an object into the features of the whole image. On a background that is
    otherwise identical, the decoder takes that for change.
    """
    red, green, blue = cv2.split(cv2.absdiff(cv2.blur(a, (3, 3)), cv2.blur(b, (3, 3))))
    return cv2.dilate(np.maximum(np.maximum(red, green), blue), _REACH) <= _NOISE_LEVELS


def may_be_parallax(scores: Array, outline: float, parallax_bound: Array) -> Array:
    """True on each flagged patch that is narrower than its parallax, and not sure.

    Beside a near object each view shows a strip that the other hides. Without depth, such a strip
    cannot be told from a faint small change.
    """
    flagged = scores > outline
    labels, count = ndimage.label(flagged, np.ones((3, 3)))
    areas, bounds, sums = (
        np.bincount(labels[flagged], weights[flagged], count + 1)
        for weights in (flagged, parallax_bound, scores)
    )
    doubtful = (areas**1.5 < bounds) & (areas - sums > _DOUBT * (1 - outline) * areas)
    return doubtful[labels]


@dataclass(frozen=True)
class Hysteresis:
    """A true change is sure somewhere, though faint at its edge; a false one is mostly faint."""

    threshold: float  # A region must pass it in some pixel.
    outline: float  # It then extends to this score, if that is lower.
    min_region: float  # A share of the image.

    @classmethod
    def from_settings(cls, spec: ModelSpec, config: ModelConfig) -> "Hysteresis":
        return cls(config.threshold or spec.threshold, spec.outline, config.min_region)

    @property
    def lowest(self) -> float:
        return min(self.outline, self.threshold)


@stage("regions")
def postprocess(scores: Array, pair: AlignedPair, rule: Hysteresis) -> Change:
    """From scores in the keyframe's view to masks at the live image's size."""
    warp, size = pair.alignment.warp, image_size(pair.live.image)
    scores = np.where(is_same(pair.keyframe.working, pair.warped), np.float32(0), scores)
    back = RemapGrid(warp.to_keyframe.coordinates, pair.valid, warp.to_keyframe.size)
    back = back.resized(image_size(pair.live.working), image_size(scores))
    valid = back.visible
    if (bound := warp.parallax_bound_at(image_size(scores))) is not None:
        doubtful = may_be_parallax(scores, rule.lowest, bound)
        valid = valid & (back.remap(doubtful.astype(np.float32)) == 0)
    return find_change(
        cv2.resize(back.remap(scores), size),
        cv2.resize(np.uint8(255) * valid, size, interpolation=cv2.INTER_NEAREST_EXACT),
        rule,
    )


def find_change(scores: Array, valid: Array, rule: Hysteresis) -> Change:
    """Regions come largest first."""
    above = ((scores > rule.lowest) & (valid > 0)).view(np.uint8)
    mask, (left, top, across, down) = np.zeros_like(above), cv2.boundingRect(above)
    if not across:
        return Change(mask, valid, (), scores)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(above[top:, left:][:down, :across])
    regions = []
    for label in range(1, count):
        x, y, width, height, area = stats[label].tolist()
        if area >= rule.min_region * mask.size:
            inside = labels[y : y + height, x : x + width] == label
            x, y = x + left, y + top
            box = np.s_[y : y + height, x : x + width]
            if (own := scores[box][inside]).max() > rule.threshold:
                mask[box][inside] = 255
                regions.append(Region(x, y, width, height, area, float(own.mean())))
    return Change(mask, valid, tuple(sorted(regions, key=lambda region: -region.area)), scores)
