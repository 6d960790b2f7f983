"""From scores to a mask and its regions."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from terdnet_ros.alignment.aligner import AlignedPair
from terdnet_ros.config import ModelConfig
from terdnet_ros.frames import Array, Change, Region, image_size, resized_mask
from terdnet_ros.models.spec import ModelSpec

_NOISE_LEVELS = 6
_REACH = np.ones((7, 7), np.uint8)


def is_same(a: Array, b: Array) -> Array:
    """True where nothing nearby differs by more than sensor noise, for uint8 RGB images.

    Attention spreads an object into the features of the whole image. On a background that is
    otherwise identical, the decoder takes that for change.
    """
    if any(np.array_equal(own[::8, ::8, 0], own[::8, ::8, 2]) for own in (a, b)):  # A grey camera.
        a, b = (cv2.merge([cv2.cvtColor(own, cv2.COLOR_RGB2GRAY)] * 3) for own in (a, b))
    red, green, blue = cv2.split(cv2.absdiff(cv2.blur(a, (3, 3)), cv2.blur(b, (3, 3))))
    return cv2.dilate(np.maximum(np.maximum(red, green), blue), _REACH) <= _NOISE_LEVELS


def is_repeat(earlier: AlignedPair, pair: AlignedPair) -> bool:
    """Whether the two differ by sensor noise alone, in every pixel."""
    return (
        earlier.keyframe.working is pair.keyframe.working
        and earlier.live.image.shape == pair.live.image.shape
        and np.array_equal(earlier.valid, pair.valid)
        and bool(is_same(earlier.live.working, pair.live.working).all())
    )


@dataclass(frozen=True, eq=False)
class Scores:
    """In the live view."""

    values: Array  # float32, from 0 to 1.
    valid: Array  # bool

    @classmethod
    def from_network(cls, values: Array, pair: AlignedPair) -> "Scores":
        """From the network's output, which is in the keyframe's view."""
        values = np.where(is_same(pair.keyframe.working, pair.warped), np.float32(0), values)
        back = replace(pair.alignment.warp.to_keyframe, visible=pair.valid)
        back = back.resized(image_size(pair.live.working), image_size(values))
        return cls(back.remap(values), back.visible)

    def resized(self, size: tuple[int, int]) -> "Scores":
        return Scores(cv2.resize(self.values, size), resized_mask(self.valid, size))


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


def find_change(scores: Scores, rule: Hysteresis) -> Change:
    """Regions come largest first."""
    values, valid = scores.values, np.uint8(255) * scores.valid
    above = ((values > rule.lowest) & scores.valid).view(np.uint8)
    mask, (left, top, across, down) = np.zeros_like(above), cv2.boundingRect(above)
    if not across:
        return Change(mask, valid, (), values)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(above[top:, left:][:down, :across])
    regions = []
    for label in range(1, count):
        x, y, width, height, area = stats[label].tolist()
        if area >= rule.min_region * mask.size:
            inside = labels[y : y + height, x : x + width] == label
            x, y = x + left, y + top
            box = np.s_[y : y + height, x : x + width]
            if (own := values[box][inside]).max() > rule.threshold:
                mask[box][inside] = 255
                regions.append(Region(x, y, width, height, area, float(own.mean())))
    return Change(mask, valid, tuple(sorted(regions, key=lambda region: -region.area)), values)
