"""From a map of scores to a mask and its regions."""

import cv2
import numpy as np

from terdnet_ros.frames import Array, Change, Region


def find_change(scores: Array, valid: Array, threshold: float, min_region: float) -> Change:
    """Regions come largest first. `min_region` is a share of the image."""
    above = ((scores > threshold) & (valid > 0)).view(np.uint8)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(above)
    mask = np.zeros_like(above)
    regions = []
    for label in range(1, count):
        x, y, width, height, area = stats[label].tolist()
        if area >= min_region * mask.size:
            box = np.s_[y : y + height, x : x + width]
            inside = labels[box] == label
            mask[box][inside] = 255
            regions.append(Region(x, y, width, height, area, float(scores[box][inside].mean())))
    return Change(mask, valid, tuple(sorted(regions, key=lambda region: -region.area)))
