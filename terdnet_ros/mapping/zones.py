"""Parts of the image and of the world in which nothing counts as change."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from terdnet_ros.alignment.aligner import AlignedPair
from terdnet_ros.errors import InputError, UnusableImageError
from terdnet_ros.frames import Array, Vector
from terdnet_ros.geometry.poses import transformed
from terdnet_ros.geometry.view import View
from terdnet_ros.mapping.database import pixels_from, png
from terdnet_ros.mapping.store import KeyframeStore

_MASK_SIDE = 500
_SPILL = np.ones((7, 7), np.uint8)  # A mask is a little larger than its object.
_MIN_LEFT = 0.1  # Of what the image's own zones leave, for a frame to count as compared.
_IN_FRONT = 0.9  # A surface at less than this share of a box's distance hides the box.


@dataclass(frozen=True)
class Box:
    """Along the map frame's axes, in metres."""

    centre: Vector
    size: Vector
    # The box of an accepted change holds only this near, and only up to this keyframe.
    reach: float | None = None
    last_keyframe: int | None = None
    turn: Vector = (0, 0, 0)  # A rotation vector, by which realigning has turned its axes.

    def __post_init__(self) -> None:
        if not (np.isfinite([self.centre, self.size]).all() and min(self.size) > 0):
            raise InputError("A box needs a finite centre, and a size above 0 on each axis.")

    @classmethod
    def from_numbers(cls, numbers: Sequence[float]) -> "Box":
        if len(numbers) != 6:
            raise InputError("A box is six numbers: its centre's x, y and z, then its size.")
        x, y, z, *size = map(float, numbers)
        return cls((x, y, z), (size[0], size[1], size[2]))

    def moved(self, transform: Array) -> "Box":
        turn: Array = cv2.Rodrigues(transform[:3, :3] @ self._axes)[0]
        centre = transformed(transform, np.array(self.centre))
        return replace(self, centre=tuple(centre.tolist()), turn=tuple(turn.ravel().tolist()))

    @property
    def _axes(self) -> Array:
        return cv2.Rodrigues(np.array(self.turn, float))[0]

    def holds(self, points: Array) -> Array:
        return np.all(
            np.abs((points - self.centre) @ self._axes) <= np.divide(self.size, 2), axis=-1
        )

    def is_in_reach(self, pose: Array) -> bool:
        return self.reach is None or bool(np.linalg.norm(pose[:3, 3] - self.centre) <= self.reach)

    def seen_in(self, view: View, pose: Array) -> Array:
        """True on each pixel whose ray meets the box, unless depth shows something before it."""
        if (self.centre - pose[:3, 3]) @ pose[:3, 2] < -math.hypot(*self.size) / 2:
            return np.zeros(view.size[::-1], bool)  # Behind the camera.
        enters, leaves = self._crossings(view, pose)
        meets = (enters <= leaves) & (leaves > 0)
        if view.inverse_depth is None:
            return meets
        return meets & (_IN_FRONT * enters * view.inverse_depth <= 1)

    def filled_in(self, view: View, pose: Array) -> Array:
        """The same, unless depth shows that the ray goes on to something behind the box."""
        seen = self.seen_in(view, pose)
        if view.inverse_depth is None or view.measured is None or not seen.any():
            return seen
        is_behind = self._crossings(view, pose)[1] * view.inverse_depth < _IN_FRONT
        return seen & ~(is_behind & view.measured)

    def _crossings(self, view: View, pose: Array) -> tuple[Array, Array]:
        """The depths at which each pixel's ray enters and leaves it."""
        rays = view.lens.rays @ (pose[:3, :3].T @ self._axes).astype(np.float32)
        rays[rays == 0] = 1e-9
        low, high = (
            ((self.centre - pose[:3, 3]) @ self._axes + side * np.array(self.size)).astype(
                np.float32
            )
            / rays
            for side in (-0.5, 0.5)
        )
        enters = np.maximum.reduce(cv2.split(np.minimum(low, high)))
        return enters, np.minimum.reduce(cv2.split(np.maximum(low, high)))


def rectangle_mask(shares: Sequence[float]) -> Array:
    left, top, right, bottom = shares if len(shares) == 4 else (0, 0, 0, 0)
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise InputError("A rectangle is left, top, right and bottom, as shares from 0 to 1.")
    mask = np.zeros((_MASK_SIDE, _MASK_SIDE), bool)
    x, y = (
        np.s_[int(a * _MASK_SIDE) : int(np.ceil(b * _MASK_SIDE))]
        for a, b in ((left, right), (top, bottom))
    )
    mask[y, x] = True
    return mask


class Zones:
    """Those of one map, by id."""

    def __init__(self, store: KeyframeStore) -> None:
        self.boxes: dict[int, Box] = {}
        self.masks: dict[int, Array] = {}
        self._image_mask = lru_cache(4)(self._draw_masks)
        rows = store.db.rows("SELECT id, box, mask FROM zones WHERE retired_by IS NULL")
        with store.db.explained("read a zone of"):
            for zone_id, box, mask in rows:
                if box is None:
                    self.masks[zone_id] = pixels_from(mask)
                else:
                    self.boxes[zone_id] = Box(**json.loads(box)).moved(store.move)

    def applied(
        self, pair: AlignedPair, poses: tuple[Array, Array], keyframe_id: int
    ) -> AlignedPair:
        """With their pixels no longer valid. `poses` are the keyframe's and the live one."""
        back, keyframe, live = pair.alignment.warp.to_keyframe, pair.keyframe.view, pair.live.view
        valid, wanted = pair.valid, np.ones_like(pair.valid)
        if self.masks:
            # The robot's own body is in the keyframe too, and the warp moves it.
            wanted = ~self._image_mask(live.size)
            valid = valid & wanted & (back.remap(self._image_mask(keyframe.size).astype("f4")) == 0)
        for box in self.boxes.values():
            applies = box.is_in_reach(poses[1]) and keyframe_id <= (
                box.last_keyframe or keyframe_id
            )
            if applies and (seen := box.seen_in(live, poses[1])).any():
                then = back.remap(box.filled_in(keyframe, poses[0]).astype("f4")) > 0
                either = (box.filled_in(live, poses[1]) | then).view(np.uint8)
                valid = valid & ~(seen & (cv2.dilate(either, _SPILL) > 0))
        if valid.sum() <= _MIN_LEFT * wanted.sum():
            raise UnusableImageError("ignored zones hide nearly all of this view")
        return replace(pair, valid=valid)

    def _draw_masks(self, size: tuple[int, int]) -> Array:
        masks = self.masks.values()
        return np.any([cv2.resize(m, size, interpolation=cv2.INTER_AREA) for m in masks], axis=0)


def add_zone(store: KeyframeStore, zone: Box | Array, edit: int) -> int:
    """A box of the world, or a bool mask of the image at any size."""
    row = (
        (json.dumps(asdict(zone.moved(np.linalg.inv(store.move)))), None)
        if isinstance(zone, Box)
        else (None, png(np.uint8(255) * zone))
    )
    return store.db.write("INSERT INTO zones VALUES (NULL, ?, ?, ?, NULL)", *row, edit)


def retire_zone(store: KeyframeStore, zone_id: int, edit: int) -> None:
    zones = Zones(store)
    if zone_id not in (known := [*zones.boxes, *zones.masks]):
        raise InputError(f"The map has no zone {zone_id}. Its zones: {sorted(known) or 'none'}.")
    store.db.write("UPDATE zones SET retired_by = ? WHERE id = ?", edit, zone_id)
