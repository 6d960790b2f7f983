"""From a map of scores to a mask and its regions."""

from dataclasses import dataclass

import cv2
import numpy as np

from terdnet_ros.config import ModelConfig
from terdnet_ros.frames import Array, Change, Region
from terdnet_ros.models.spec import ModelSpec


@dataclass(frozen=True)
class RegionRule:
    """A true change is sure somewhere, though faint at its edge; a false one is mostly faint."""

    threshold: float  # A region must pass it in some pixel.
    outline: float  # It then extends to this score, if that is lower.
    min_region: float  # A share of the image.

    @classmethod
    def of(cls, spec: ModelSpec, config: ModelConfig) -> "RegionRule":
        return cls(config.threshold or spec.threshold, spec.outline, config.min_region)

    @property
    def lowest(self) -> float:
        return min(self.outline, self.threshold)


def find_change(scores: Array, valid: Array, rule: RegionRule) -> Change:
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
