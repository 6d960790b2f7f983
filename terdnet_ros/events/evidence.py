"""Whether a patch of change is a thing that stays in one place, and where that place is.

The patch is set into the map, at its measured depth or at each of many, and projected into the
recent looks. A thing that stands still is found again in them at one of those depths.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from terdnet_ros.events.kind import is_measured
from terdnet_ros.events.look import Look, Sighting
from terdnet_ros.frames import Array, Located

_DEPTHS = np.geomspace(0.3, 60, 48)
_GUESSED_DEPTH = 3.0
_POINTS = 64
_IN_VIEW = 0.5  # Of the points, for a look to have a say.
_NOTICEABLE = 30  # Pixels. The network may well miss what is smaller.
_SUPPORTING_IOU, _REFUTING_COVER = 0.5, 0.25
_CUT = 0.3  # What the evidence of a patch is worth that is cut off.
# A thing that has merged with another has a low IoU, but all its points still lie on change.
_MERGED_COVER, _MERGED_IOU = 0.85, 0.5
_NEUTRAL_IOU = 0.25  # As good as being out of view.
_AS_GOOD = 0.1  # Measured depth is taken unless it loses this share of the best merit.
_TRUST = 14.0  # From merit to the logarithm of belief.
_SURE = 0.25  # The spread of that belief, as a share of the depth, for a triangulation.


@dataclass(frozen=True, eq=False)
class Evidence:
    points: Array  # (N, 3): the patch in the map frame.
    located: Located
    sightings: list[Sighting]  # Oldest first. The last is the patch itself.
    stamps: list[int]  # Of those, and of the looks in which it is part of a larger patch.
    refuted: list[int]  # The stamps of the looks that show no change there.
    weight: float  # The summed IoU.

    @property
    def extent(self) -> Array:
        """Metres along the camera's x, y and z."""
        return np.ptp(self.points @ self.sightings[-1].look.frame.pose[:3, :3], axis=0)

    @property
    def worth(self) -> float:
        """As a source of the shape. A patch that is cut off triangulates badly."""
        return self.weight * (1 if self.sightings[-1].is_whole else _CUT)


class _Agreement(NamedTuple):
    """Of one look, for each set of points."""

    has_say: Array
    cover: Array  # The share of the visible points that lie on change.
    iou: Array  # With the patch that most of them lie on.
    label: Array
    area: Array  # That they should fill.

    @classmethod
    def of(cls, look: Look, points: Array, area_at_1_m: Array, *, solid: bool) -> "_Agreement":
        """`points` is (sets, N, 3). `solid` asks that depth, if there is any, shows them too."""
        seen, sets = look.at(points), np.arange(len(points))
        labels = seen.label * seen.on_surface if solid else seen.label
        slots = (sets[:, None] * len(look.areas) + labels).ravel()
        counts: Array = np.bincount(slots, seen.visible.ravel(), len(sets) * len(look.areas))
        counts = counts.reshape(len(sets), -1)
        visible, counts[:, 0] = counts.sum(axis=1), 0
        label = counts.argmax(axis=1)
        per_point = area_at_1_m / seen.depth.mean(axis=1).clip(0.01) ** 2 / points.shape[1]
        area, own = per_point * visible, look.areas[label]
        shared = np.minimum(per_point * counts[sets, label], own)
        return cls(
            visible >= _IN_VIEW * points.shape[1],
            counts.sum(axis=1) / visible.clip(1),
            shared / (area + own - shared).clip(1),
            label,
            area,
        )

    @property
    def supports(self) -> Array:
        return self.has_say & (self.iou >= _SUPPORTING_IOU)

    @property
    def allows(self) -> Array:
        return self.supports | (self.has_say & (self.cover >= _MERGED_COVER))

    @property
    def refutes(self) -> Array:
        return self.has_say & (self.cover < _REFUTING_COVER) & (self.area >= _NOTICEABLE)

    @property
    def merit(self) -> Array:
        return np.where(
            self.has_say, np.maximum(self.iou, _MERGED_IOU * self.cover) - _NEUTRAL_IOU, 0
        )


def weigh(patch: Sighting, earlier: Sequence[Look]) -> Evidence:
    look, (rows, columns) = patch.look, np.nonzero(patch.inside)
    some = np.linspace(0, len(rows) - 1, _POINTS).astype(int)
    where = rows[some], columns[some]
    solid = bool(np.mean(look.nearer[where] != 0) > 0.5)
    depths = np.empty((0, _POINTS)) if solid else np.tile(_DEPTHS[:, None], _POINTS)
    measured = solid or is_measured(patch)
    if look.depth is not None and measured:
        depths = np.vstack([depths, look.depth[where]])
    points = look.to_map(look.view.lens.rays[where] * depths[..., None])
    area_at_1_m = len(rows) * depths.mean(axis=1) ** 2
    agreements = [_Agreement.of(other, points, area_at_1_m, solid=solid) for other in earlier]
    merits = sum((agreement.merit for agreement in agreements), np.zeros(len(points)))
    best, located, place = _place(points, merits, is_last_measured=measured)
    supporting = [(o, a) for o, a in zip(earlier, agreements, strict=True) if a.supports[best]]
    return Evidence(
        place,
        located,
        [*(Sighting(other, int(a.label[best])) for other, a in supporting), patch],
        [
            *(o.frame.stamp for o, a in zip(earlier, agreements, strict=True) if a.allows[best]),
            look.frame.stamp,
        ],
        [o.frame.stamp for o, a in zip(earlier, agreements, strict=True) if a.refutes[best]],
        float(sum(agreement.iou[best] for _, agreement in supporting)),
    )


def _place(points: Array, merits: Array, *, is_last_measured: bool) -> tuple[int, Located, Array]:
    """The set of points that fits best, how it was chosen, and the points to go by."""
    if is_last_measured and merits[-1] >= merits.max() - _AS_GOOD * max(1, merits.max()):
        return -1, Located.DEPTH, points[-1]
    merits, steps = merits[: len(_DEPTHS)], np.log(_DEPTHS)
    belief = softmax(_TRUST * merits)
    mean = belief @ steps
    if np.sqrt(belief @ (steps - mean) ** 2) <= _SURE:
        rays = (points[1] - points[0]) / (_DEPTHS[1] - _DEPTHS[0])
        place = points[0] + rays * (np.exp(mean) - _DEPTHS[0])
        return int(merits.argmax()), Located.TRIANGULATED, place
    guess = int(np.argmax(_TRUST * merits - np.abs(steps - np.log(_GUESSED_DEPTH))))
    return guess, Located.GUESSED, points[guess]
