"""One compared frame, reduced to what tracking needs. Pixels are those of its View."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from terdnet_ros.alignment.view import View
from terdnet_ros.detection.aligned_pair import AlignedPair
from terdnet_ros.events.patches import cut_at_necks, cut_by_depth
from terdnet_ros.frames import Array, Change, Frame, Kind, resized

_SMALLEST_PATCH = 10
_WHOLE = 0.98


def depth_tolerance(depth: Array) -> Array:
    return 0.1 + 0.05 * depth


class Seen(NamedTuple):
    """What a look shows at points of the map. Each has the shape of the points, less one axis."""

    visible: Array  # In the image, compared, and not hidden.
    label: Array  # Of the patch there, or 0.
    score: Array
    depth: Array  # The point's own.
    on_surface: Array  # False where depth shows empty space.


@dataclass(frozen=True, eq=False)
class Look:
    frame: Frame
    keyframe_id: int
    view: View
    pair: AlignedPair
    mask: Array  # At the live image's size.
    scores: Array
    valid: Array
    labels: Array  # Patches of change, from 1.
    depth: Array | None  # Of the nearer surface of the two visits.
    nearer: Array  # 1 where depth shows something new, -1 where it shows something gone.
    blind_to: Kind | None  # If only one visit has depth, the kind of thing that it cannot show.
    leanings: dict[int, float] = field(default_factory=dict)  # By label, once `kind_of` has asked.

    @classmethod
    def of(
        cls,
        frame: Frame,
        view: View,
        keyframe_id: int,
        keyframe: View,
        pair: AlignedPair,
        change: Change,
    ) -> "Look":
        changed, valid = (
            cv2.resize(mask, view.size, interpolation=cv2.INTER_AREA) > 127
            for mask in (change.mask, change.valid)
        )
        scores = resized(change.mask / 255 if change.scores is None else change.scores, view.size)
        now = None if view.nearness is None else 1 / view.nearness
        then = _depth_then(keyframe, pair, frame.pose)
        depth, nearer = then if now is None else now, np.zeros(changed.shape, np.int8)
        if now is not None and then is not None:
            depth = np.minimum(now, then)
            nearer = (np.sign(then - now) * (np.abs(then - now) > depth_tolerance(depth))).astype(
                "i1"
            )
        blind_to = Kind.APPEARED if now is None else Kind.DISAPPEARED if then is None else None
        labels = (
            cut_at_necks(changed) if depth is None else cut_by_depth(changed, depth, nearer != 0)
        )
        return cls(
            frame,
            keyframe_id,
            view,
            pair,
            change.mask,
            scores,
            valid,
            labels,
            depth,
            nearer,
            blind_to,
        )

    @property
    def position(self) -> Array:
        return self.frame.pose[:3, 3]

    @cached_property
    def areas(self) -> Array:
        """By label."""
        return np.bincount(self.labels.ravel()) * (np.arange(self.labels.max() + 1) > 0)

    @cached_property
    def well_inside(self) -> Array:
        """Compared, and with compared neighbours."""
        return ndimage.binary_erosion(self.valid)

    def patches(self) -> list[int]:
        """The labels of those large enough to track, largest first."""
        order = np.argsort(-self.areas, kind="stable")
        return order[self.areas[order] >= _SMALLEST_PATCH].tolist()

    def to_map(self, points: Array) -> Array:
        return points @ self.frame.pose[:3, :3].T + self.position

    def at(self, points: Array) -> Seen:
        own = (points - self.position) @ self.frame.pose[:3, :3]
        pixels, (width, height) = np.rint(self.view.lens.project(own)).astype(int), self.view.size
        x, y, depth = pixels[..., 0], pixels[..., 1], own[..., 2]
        visible = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        cells = y.clip(0, height - 1) * width + x.clip(0, width - 1)
        visible &= self.valid.take(cells)
        on_surface = np.ones_like(visible)
        if self.depth is not None:
            # Twice, since another look sees another side of the same thing.
            behind, tolerance = depth - self.depth.take(cells), 2 * depth_tolerance(depth)
            visible, on_surface = visible & (behind < tolerance), behind > -tolerance
        labels = self.labels.take(cells) * visible
        return Seen(visible, labels, self.scores.take(cells), depth, on_surface)


class Sighting(NamedTuple):
    look: Look
    label: int

    @property
    def inside(self) -> Array:
        return self.look.labels == self.label

    @property
    def is_whole(self) -> bool:
        """Whether it stays clear of the pixels that were not compared, and of the border."""
        return bool(self.look.well_inside[self.inside].mean() > _WHOLE)


def _depth_then(keyframe: View, pair: AlignedPair, pose: Array) -> Array | None:
    """The keyframe's depth, as the live camera would have measured it."""
    if keyframe.nearness is None or keyframe.pose is None:
        return None
    points = keyframe.lens.rays / keyframe.nearness[..., None]
    to_live_depth = np.linalg.solve(pose, keyframe.pose)[2]
    depth = (points @ to_live_depth[:3] + to_live_depth[3]).astype(np.float32)
    return pair.warp.to_keyframe.fetch(depth, cv2.INTER_NEAREST).clip(0.01)
