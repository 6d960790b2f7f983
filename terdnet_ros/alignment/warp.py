"""Where each pixel of one view lies in the other, and whether it is visible there."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from terdnet_ros.alignment.fill import fill_smoothly
from terdnet_ros.alignment.lens import pixel_grid
from terdnet_ros.alignment.motion import Motion
from terdnet_ros.alignment.texture import Texture
from terdnet_ros.alignment.view import View
from terdnet_ros.frames import Array, resampling, sampled, size_of

_CRACKS = np.ones((3, 3), np.uint8)
_ROUND_TRIP = 2.0  # Pixels. A longer one ends on another surface, which hides this one.


@dataclass(frozen=True, eq=False)
class Lookup:
    """For each pixel of one view, its place in another view of the given size."""

    places: Array
    visible: Array  # bool
    size: tuple[int, int]

    @classmethod
    def of(cls, own: View, other: View, motion: Motion, nearness: Array | float = 0) -> "Lookup":
        places = other.lens.project(motion.carry(own.lens.rays, nearness))
        return cls(places, other.lens.holds(places) & own.lens.covered, other.size)

    def fetch(self, other: Array, interpolation: int = cv2.INTER_LINEAR) -> Array:
        return sampled(other, self.places, interpolation)

    def texture(self, other: View) -> Texture:
        """The other view's, as it would look from this one."""
        return Texture(self.fetch(other.shades), self.visible)

    def resized(self, own: tuple[int, int], other: tuple[int, int]) -> "Lookup":
        """The same, between the two images at other sizes."""
        if (own, other) == (size_of(self.places), self.size):
            return self
        # Offsets are resized, since places would be clamped along the border.
        offsets = _rescaled(self.places, self.size, other) - _unmoved(size_of(self.places), other)
        places = cv2.resize(offsets, own) + _unmoved(own, other)
        return Lookup(places, cv2.resize(self.visible.astype(np.float32), own) > 0.5, other)


@dataclass(frozen=True, eq=False)
class Warp:
    to_live: Lookup
    to_keyframe: Lookup
    # In keyframe pixels, the most by which parallax may still displace each one.
    slack: Array | None = None

    def slack_at(self, size: tuple[int, int]) -> Array | None:
        """For the keyframe at another size."""
        if self.slack is None:
            return None
        return cv2.resize(self.slack, size) * (size[0] / self.slack.shape[1])


def plane_warp(keyframe: View, live: View, motion: Motion) -> Warp:
    return Warp(Lookup.of(keyframe, live, motion), Lookup.of(live, keyframe, motion.inverse()))


def estimated_warp(
    keyframe: View, live: View, motion: Motion, nearness: Array, doubt: float
) -> Warp:
    """Estimated nearness cannot tell what is hidden from what has changed, so nothing is hidden.

    `doubt` is how wrong it may be.
    """
    carried = _carried(keyframe, live, motion, nearness)
    in_live = fill_smoothly(carried, np.isfinite(carried))
    # One unit of nearness moves a keyframe pixel this far along its epipolar line.
    towards = motion.inverse().epipole.astype(np.float32)
    nudged = keyframe.lens.project(keyframe.lens.rays + towards) - pixel_grid(keyframe.size)
    return Warp(
        Lookup.of(keyframe, live, motion, nearness),
        Lookup.of(live, keyframe, motion.inverse(), in_live),
        doubt * cv2.magnitude(*cv2.split(nudged)),
    )


def depth_warp(keyframe: View, live: View, motion: Motion) -> Warp:
    """Through the nearest surface of either visit, so that a removed object keeps its place."""
    there, known_there = _through_both_depths(keyframe, live, motion)
    back, known_back = _through_both_depths(live, keyframe, motion.inverse())
    return Warp(_unhidden(there, back, known_there), _unhidden(back, there, known_back))


def _through_both_depths(own: View, other: View, motion: Motion) -> tuple[Lookup, Array]:
    surfaces = [] if own.nearness is None else [own.nearness]
    if other.nearness is not None:
        surfaces.append(_carried(other, own, motion.inverse(), other.nearness))
    nearest = np.maximum.reduce(surfaces)
    known = np.isfinite(nearest)
    return Lookup.of(own, other, motion, fill_smoothly(nearest, known)), known


def _unhidden(there: Lookup, back: Lookup, known: Array) -> Lookup:
    error = there.fetch(back.places, cv2.INTER_NEAREST) - pixel_grid(back.size)
    hidden = ~known | (cv2.magnitude(*cv2.split(error)) > _ROUND_TRIP)
    # Thin lines are noise at the edges of surfaces, and would cut regions apart.
    broad = cv2.morphologyEx(hidden.view(np.uint8), cv2.MORPH_OPEN, _CRACKS)
    return Lookup(there.places, there.visible & (broad == 0), there.size)


def _carried(source: View, target: View, motion: Motion, nearness: Array) -> Array:
    """The source's surface as the target sees it; minus infinity where it sees none of it."""
    points = motion.carry(source.lens.rays, nearness)
    (width, height), (x, y) = target.size, cv2.split(np.rint(target.lens.project(points)))
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    cells = (y * width + x)[inside].astype(np.int64)
    seen = np.full(height * width, -np.inf, np.float32)
    np.maximum.at(seen, cells, nearness[inside] / points[..., 2][inside])
    # Closing fills the cracks of a magnified surface. It turns infinity into the lowest float.
    closed = cv2.morphologyEx(seen.reshape(height, width), cv2.MORPH_CLOSE, _CRACKS)
    return np.where(closed > np.finfo(np.float32).min, closed, -np.inf)


@lru_cache(16)
def _unmoved(own: tuple[int, int], other: tuple[int, int]) -> Array:
    """Each pixel's place in the same view at another size."""
    return _rescaled(pixel_grid(own), own, other)


def _rescaled(places: Array, size: tuple[int, int], other: tuple[int, int]) -> Array:
    return cv2.transform(places, resampling(size, other)[:2])
