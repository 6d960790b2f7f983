"""The motion between two views, and where it takes each pixel of one in the other."""

from dataclasses import dataclass, field
from functools import lru_cache

import cv2
import numpy as np

from terdnet_ros.frames import Array, image_size, remap_image, resampling, resized
from terdnet_ros.geometry.camera import pixel_grid
from terdnet_ros.geometry.view import Orientations, View, fill_smoothly

_USUAL_DEPTH = 4.0  # Metres.
# A camera that moves far between frames is out of doors, where things are far too.
_DEPTHS_PER_STEP = 6

_CRACKS = np.ones((3, 3), np.uint8)
_ROUND_TRIP = 2.0  # Pixels. A longer one ends on another surface, which hides this one.


@dataclass(frozen=True, eq=False)
class Motion:
    """A ray of the first view goes to `plane @ ray + inverse depth * epipole` in the second.

    For a rigid motion these are the rotation, inverse depth and translation.
    """

    plane: Array
    epipole: Array = field(default_factory=lambda: np.zeros(3))

    @classmethod
    def from_homography(cls, homography: Array, first: View, second: View) -> "Motion":
        return cls(second.lens.inverse_K @ homography @ first.lens.K)

    @classmethod
    def none(cls, first: View, second: View) -> "Motion":
        """Each corner of one image lies on that corner of the other."""
        return cls.from_homography(resampling(first.size, second.size), first, second)

    def carry(self, rays: Array, inverse_depth: Array | float = 0) -> Array:
        """Each coordinate of the result is contiguous, which makes projecting it much quicker."""
        points = self.plane.astype(np.float32) @ rays.reshape(-1, 3).T
        if np.any(inverse_depth):
            points += np.outer(self.epipole.astype(np.float32), np.float32(inverse_depth))
        return points.T.reshape(rays.shape)

    def inverse(self) -> "Motion":
        back = cv2.invert(self.plane)[1]
        return Motion(back, -back @ self.epipole)

    def after_shift(self, pixels: Array, first: View) -> "Motion":
        """The plane, with the first view moved by (x, y) beforehand; turned, if it has a pose."""
        if first.pose is not None:
            return Motion(self.plane @ first.lens.turn_for(pixels))
        shift = np.array([[1, 0, pixels[0]], [0, 1, pixels[1]], [0, 0, 1]])
        return Motion(self.plane @ Motion.from_homography(shift, first, first).plane)

    def flattened(self, inverse_depth: float) -> "Motion":
        """The homography of a wall that faces the first view."""
        return Motion(self.plane + np.outer(self.epipole, (0, 0, inverse_depth)))


def reported_motion(keyframe_pose: Array, live_pose: Array) -> Motion:
    turn = live_pose[:3, :3].T
    return Motion(turn @ keyframe_pose[:3, :3], turn @ (keyframe_pose[:3, 3] - live_pose[:3, 3]))


def typical_inverse_depth(motion: Motion, *views: View) -> float:
    for view in views:
        if view.inverse_depth is not None:
            return float(np.median(view.inverse_depth[::8, ::8]))
    return 1 / max(_USUAL_DEPTH, _DEPTHS_PER_STEP * float(np.linalg.norm(motion.epipole)))


def expected_plane(keyframe: View, live: View) -> Motion | None:
    if keyframe.pose is None or live.pose is None:
        return None
    motion = reported_motion(keyframe.pose, live.pose)
    return motion.flattened(typical_inverse_depth(motion, keyframe, live))


@dataclass(frozen=True, eq=False)
class RemapGrid:
    """For each pixel of one view, its place in another view of the given size."""

    coordinates: Array
    visible: Array  # bool
    size: tuple[int, int]

    @classmethod
    def between(
        cls, own: View, other: View, motion: Motion, inverse_depth: Array | float = 0
    ) -> "RemapGrid":
        coordinates = other.lens.project(motion.carry(own.lens.rays, inverse_depth))
        return cls(coordinates, other.lens.holds(coordinates) & own.lens.covered, other.size)

    def remap(self, other: Array, interpolation: int = cv2.INTER_LINEAR) -> Array:
        return remap_image(other, self.coordinates, interpolation)

    def remap_mask(self, other: Array) -> Array:
        """bool in, bool out. False where the other view does not show the pixel."""
        return (self.remap(other.view(np.uint8), cv2.INTER_NEAREST) > 0) & self.visible

    def remap_values(self, other: Array) -> Array:
        """Unblended, as float32. Zero where the other view does not show the pixel."""
        return self.remap(other.astype(np.float32), cv2.INTER_NEAREST) * self.visible

    def remap_from_any_size(self, other: Array) -> Array:
        """Only the part that is needed is read. It is shrunk first, so that it does not alias."""
        whole = np.array(image_size(other))
        pixels = (self.coordinates + 0.5) * (whole / self.size).astype(np.float32)
        low = np.floor(pixels.min(axis=(0, 1))).clip(0, whole - 2).astype(int)
        high = np.ceil(pixels.max(axis=(0, 1))).clip(low + 2, whole).astype(int)
        step = max(float(np.median(np.linalg.norm(np.diff(pixels[::8], axis=1), axis=2))), 1)
        size = np.ceil((high - low) / step).astype(int)
        part = resized(other[low[1] : high[1], low[0] : high[0]], tuple(size.tolist()))
        coordinates = ((pixels - low) * size / (high - low) - 0.5).astype(np.float32)
        return remap_image(part, coordinates, cv2.INTER_CUBIC)

    def cropped(self, corners: Array, side: int) -> "RemapGrid":
        """For a square image of the window between two corners, given as shares of the view."""
        own = image_size(self.coordinates)
        shares = corners[0] + (pixel_grid((side, side)) + 0.5) / side * (corners[1] - corners[0])
        pixels = (shares * own - 0.5).astype(np.float32)
        offsets = remap_image(self.coordinates - _unmoved(own, self.size), pixels)
        visible = remap_image(self.visible.view(np.uint8), pixels, cv2.INTER_NEAREST) > 0
        return RemapGrid(offsets + _rescaled(pixels, own, self.size), visible, self.size)

    def orientations(self, other: View) -> Orientations:
        """The other view's, as it would look from this one."""
        return Orientations(self.remap(other.intensity), self.visible)

    def resized(self, own: tuple[int, int], other: tuple[int, int]) -> "RemapGrid":
        """The same, between the two images at other sizes."""
        if (own, other) == (image_size(self.coordinates), self.size):
            return self
        # Offsets are resized, since places would be clamped along the border.
        offsets = _rescaled(self.coordinates, self.size, other) - _unmoved(
            image_size(self.coordinates), other
        )
        coordinates = cv2.resize(offsets, own) + _unmoved(own, other)
        return RemapGrid(coordinates, cv2.resize(self.visible.astype(np.float32), own) > 0.5, other)


@dataclass(frozen=True, eq=False)
class Warp:
    to_live: RemapGrid
    to_keyframe: RemapGrid


def plane_warp(keyframe: View, live: View, motion: Motion) -> Warp:
    return Warp(
        RemapGrid.between(keyframe, live, motion),
        RemapGrid.between(live, keyframe, motion.inverse()),
    )


def estimated_warp(keyframe: View, live: View, motion: Motion, inverse_depth: Array) -> Warp:
    """Estimated depth cannot tell what is hidden from what has changed, so nothing is hidden."""
    carried = _carried(keyframe, live, motion, inverse_depth)
    in_live = fill_smoothly(carried, np.isfinite(carried))
    return Warp(
        RemapGrid.between(keyframe, live, motion, inverse_depth),
        RemapGrid.between(live, keyframe, motion.inverse(), in_live),
    )


def depth_warp(keyframe: View, live: View, motion: Motion) -> Warp:
    """Through the nearest surface of either visit, so that a removed object keeps its place."""
    there, known_there = _through_both_depths(keyframe, live, motion)
    back, known_back = _through_both_depths(live, keyframe, motion.inverse())
    return Warp(_unhidden(there, back, known_there), _unhidden(back, there, known_back))


def _through_both_depths(own: View, other: View, motion: Motion) -> tuple[RemapGrid, Array]:
    surfaces = [] if own.inverse_depth is None else [own.inverse_depth]
    if other.inverse_depth is not None:
        surfaces.append(_carried(other, own, motion.inverse(), other.inverse_depth))
    nearest = np.maximum.reduce(surfaces)
    known = np.isfinite(nearest)
    return RemapGrid.between(own, other, motion, fill_smoothly(nearest, known)), known


def _unhidden(there: RemapGrid, back: RemapGrid, known: Array) -> RemapGrid:
    error = there.remap(back.coordinates, cv2.INTER_NEAREST) - pixel_grid(back.size)
    hidden = ~known | (cv2.magnitude(*cv2.split(error)) > _ROUND_TRIP)
    # Thin lines are noise at the edges of surfaces, and would cut regions apart.
    broad = cv2.morphologyEx(hidden.view(np.uint8), cv2.MORPH_OPEN, _CRACKS)
    return RemapGrid(there.coordinates, there.visible & (broad == 0), there.size)


def _carried(source: View, target: View, motion: Motion, inverse_depth: Array) -> Array:
    """The source's surface as the target sees it; minus infinity where it sees none of it."""
    points = motion.carry(source.lens.rays, inverse_depth)
    (width, height), (x, y) = target.size, cv2.split(np.rint(target.lens.project(points)))
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    cells = (y * width + x)[inside].astype(np.int64)
    seen = np.full(height * width, -np.inf, np.float32)
    np.maximum.at(seen, cells, inverse_depth[inside] / points[..., 2][inside])
    # Closing fills the cracks of a magnified surface. It turns infinity into the lowest float.
    closed = cv2.morphologyEx(seen.reshape(height, width), cv2.MORPH_CLOSE, _CRACKS)
    return np.where(closed > np.finfo(np.float32).min, closed, -np.inf)


@lru_cache(16)
def _unmoved(own: tuple[int, int], other: tuple[int, int]) -> Array:
    """Each pixel's place in the same view at another size."""
    return _rescaled(pixel_grid(own), own, other)


def _rescaled(coordinates: Array, size: tuple[int, int], other: tuple[int, int]) -> Array:
    return cv2.transform(coordinates, resampling(size, other)[:2])


def warp_onto(reference: Array, live: Array, to_live: RemapGrid) -> Array:
    """The warped live image. Where it shows nothing, the reference stands in: no change there."""
    lookup = to_live.resized(image_size(reference), image_size(live))
    return with_stand_in(reference, lookup.remap(live, cv2.INTER_CUBIC), lookup.visible)


def with_stand_in(reference: Array, warped: Array, visible: Array) -> Array:
    mask = visible.view(np.uint8)
    # In its own light the stand-in would leave a seam, along which the network sees change.
    after, before = (np.add(cv2.mean(image, mask)[:3], 1) for image in (warped, reference))
    return cv2.copyTo(warped, mask, cv2.transform(reference, np.diag(after / before)))
