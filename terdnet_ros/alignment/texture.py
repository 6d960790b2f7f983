"""A description of an image's edges that light changes little."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from terdnet_ros.frames import Array

_NOISE = 0.06  # The gradient of sensor noise, in shades.


def shades_of(grey: Array) -> Array:
    """Half the size, and the square root, under which noise is alike in the dark and the light."""
    return halve(cv2.GaussianBlur(cv2.sqrt(grey.astype(np.float32)), (5, 5), 0.8))


def halve(pixels: Array) -> Array:
    return cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


@dataclass(frozen=True, eq=False)
class Texture:
    """Edge directions (H, W, 4), at a view's size and at half of it; zero where not visible."""

    shades: Array
    visible: Array | None = None

    @cached_property
    def fine(self) -> Array:
        return self._masked(_directions(self.shades), 1)

    @cached_property
    def coarse(self) -> Array:
        return self._masked(_directions(halve(cv2.GaussianBlur(self.shades, (3, 3), 0.8))), 2)

    def agreement(self, other: "Texture") -> float:
        """The cosine, from 0 for unrelated images to 1. A small overlap scores less."""
        return (_cosine(self.fine, other.fine) + _cosine(self.coarse, other.coarse)) / 2

    def find_in(self, other: "Texture") -> tuple[Array, float]:
        """The shift (x, y) at which `other` shows this texture best, and the cosine there."""
        own, others = halve(self.coarse), halve(other.coarse)
        down, across = own.shape[0] // 3, own.shape[1] // 2
        padded = cv2.copyMakeBorder(others, down, down, across, across, cv2.BORDER_CONSTANT)
        _, peak, _, where = cv2.minMaxLoc(cv2.matchTemplate(padded, own, cv2.TM_CCORR))
        energy = cv2.norm(own) * cv2.norm(others)
        return 4 * np.subtract(where, (across, down)), peak / max(energy, 1e-6)

    def _masked(self, directions: Array, step: int) -> Array:
        if self.visible is None:
            return directions
        return cv2.copyTo(directions, self.visible.view(np.uint8)[::step, ::step])


def _directions(shades: Array) -> Array:
    """With their sign, and without: that half still matches where contrast has turned round."""
    dx, dy = cv2.Sobel(shades, -1, 1, 0, scale=0.25), cv2.Sobel(shades, -1, 0, 1, scale=0.25)
    strength = cv2.magnitude(dx, dy)
    scale = cv2.magnitude(strength, cv2.blur(strength, (11, 11)) + _NOISE)
    x: Array = dx / scale
    y: Array = dy / scale
    return cv2.merge([x, y, x * x - y * y, 2 * x * y])


def _cosine(a: Array, b: Array) -> float:
    return float(np.einsum("ijk,ijk", a, b) / max(cv2.norm(a) * cv2.norm(b), 1e-6))
