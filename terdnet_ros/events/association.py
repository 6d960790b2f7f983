"""Whether a detection is a thing that stays in one place, and when that is enough for an event.

It is set into the map, at its measured depth or at each of many, and reprojected into the recent
observations. A thing that stands still is found again in them at one of those depths.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from terdnet_ros.events.observation import Detection, Observation, classify, is_measured
from terdnet_ros.events.tuning import TUNING
from terdnet_ros.frames import NANOSECONDS, Array, Kind, Located

_DEPTHS = np.geomspace(0.3, 60, 48)


@dataclass(frozen=True, eq=False)
class Evidence:
    points: Array  # (N, 3): the patch in the map frame.
    located: Located
    detections: list[Detection]  # Oldest first. The last is the patch itself.
    stamps: list[int]  # Of those, and of the observations in which it is part of a larger patch.
    refuted: list[int]  # The stamps of the observations that show no change there.
    weight: float  # The summed IoU.

    @property
    def extent(self) -> Array:
        """Metres along the camera's x, y and z."""
        return np.ptp(self.points @ self.detections[-1].observation.frame.pose[:3, :3], axis=0)

    @property
    def worth(self) -> float:
        """As a source of the shape. A patch that is cut off triangulates badly."""
        return self.weight * (1 if self.detections[-1].is_whole else TUNING.cut_off_weight)


class _Overlap(NamedTuple):
    """Of one observation, for each set of points."""

    has_say: Array
    cover: Array  # The share of the visible points that lie on change.
    iou: Array  # With the patch that most of them lie on.
    label: Array
    area: Array  # That they should fill.

    @classmethod
    def measure(
        cls, observation: Observation, points: Array, area_at_1_m: Array, *, solid: bool
    ) -> "_Overlap":
        """`points` is (sets, N, 3). `solid` asks that depth, if there is any, shows them too."""
        seen, sets = observation.at(points), np.arange(len(points))
        labels = seen.label * seen.on_surface if solid else seen.label
        slots = (sets[:, None] * len(observation.areas) + labels).ravel()
        counts: Array = np.bincount(slots, seen.visible.ravel(), len(sets) * len(observation.areas))
        counts = counts.reshape(len(sets), -1)
        visible, counts[:, 0] = counts.sum(axis=1), 0
        label = counts.argmax(axis=1)
        per_point = area_at_1_m / seen.depth.mean(axis=1).clip(0.01) ** 2 / points.shape[1]
        area, own = per_point * visible, observation.areas[label]
        shared = np.minimum(per_point * counts[sets, label], own)
        return cls(
            visible >= TUNING.in_view_share * points.shape[1],
            counts.sum(axis=1) / visible.clip(1),
            shared / (area + own - shared).clip(1),
            label,
            area,
        )

    @property
    def supports(self) -> Array:
        return self.has_say & (self.iou >= TUNING.supporting_iou)

    @property
    def allows(self) -> Array:
        return self.supports | (self.has_say & (self.cover >= TUNING.merged_cover))

    @property
    def refutes(self) -> Array:
        return (
            self.has_say
            & (self.cover < TUNING.refuting_cover)
            & (self.area >= TUNING.noticeable_px)
        )

    @property
    def merit(self) -> Array:
        return np.where(
            self.has_say,
            np.maximum(self.iou, TUNING.merged_iou * self.cover) - TUNING.neutral_iou,
            0,
        )


def weigh(patch: Detection, earlier: Sequence[Observation]) -> Evidence:
    """Without depth, a thing that has gone is triangulated between the keyframes, which show it."""
    own, kind = patch.observation.from_keyframe, classify([patch])
    evidence = _weigh(patch, earlier, is_shown=kind is not Kind.DISAPPEARED)
    if own is None or not (own.labels == patch.label).any() or kind is Kind.APPEARED:
        return evidence
    originals = {twin: o for o in (*earlier, patch.observation) if (twin := o.from_keyframe)}
    then = _weigh(Detection(own, patch.label), list(originals)[:-1], is_shown=True)
    if (
        then.located is not Located.TRIANGULATED
        or then.weight < TUNING.keyframes_weight * evidence.weight
    ):
        return evidence
    return replace(
        then, detections=[Detection(originals[o], label) for o, label in then.detections]
    )


def _weigh(patch: Detection, earlier: Sequence[Observation], *, is_shown: bool) -> Evidence:
    """`is_shown` says that these images show the thing itself, and not where it stood."""
    observation, inside, solid = patch.observation, patch.inside, patch.is_solid
    area, measured = inside.sum(), solid or is_measured(patch)
    if observation.depth is not None and measured:
        inside = inside & np.isfinite(observation.depth)
    rows, columns = np.nonzero(inside)
    some = np.linspace(0, len(rows) - 1, TUNING.points).astype(int)
    where = rows[some], columns[some]
    depths = np.empty((0, TUNING.points)) if solid else np.tile(_DEPTHS[:, None], TUNING.points)
    if observation.depth is not None and measured:
        depths = np.vstack([depths, observation.depth[where]])
    points = observation.to_map(observation.view.lens.rays[where] * depths[..., None])
    area_at_1_m = area * depths.mean(axis=1) ** 2
    overlaps = [_Overlap.measure(other, points, area_at_1_m, solid=solid) for other in earlier]
    merits = sum((overlap.merit for overlap in overlaps), np.zeros(len(points)))
    if is_shown and not measured:
        shades = observation.view.intensity[where]
        for other, overlap in zip(earlier, overlaps, strict=True):
            if overlap.supports.any():
                likeness = _likeness(shades, other.shades_at(points))
                merits += TUNING.likeness_merit * likeness * overlap.has_say
    best, located, place = _place(points, merits, is_last_measured=measured)
    supporting = [(o, a) for o, a in zip(earlier, overlaps, strict=True) if a.supports[best]]
    return Evidence(
        place,
        located,
        [*(Detection(other, int(a.label[best])) for other, a in supporting), patch],
        [
            *(o.frame.stamp for o, a in zip(earlier, overlaps, strict=True) if a.allows[best]),
            observation.frame.stamp,
        ],
        [o.frame.stamp for o, a in zip(earlier, overlaps, strict=True) if a.refutes[best]],
        float(sum(overlap.iou[best] for _, overlap in supporting)),
    )


def _likeness(shades: Array, others: Array) -> Array:
    """By correlation, for each set. Texture gives a patch's range better than its outline."""
    own, others = shades - shades.mean(), others - others.mean(axis=1, keepdims=True)
    return (others @ own / (np.linalg.norm(others, axis=1) * np.linalg.norm(own) + 1)).clip(0) ** 2


def _place(points: Array, merits: Array, *, is_last_measured: bool) -> tuple[int, Located, Array]:
    """The set of points that fits best, how it was chosen, and the points to go by."""
    if is_last_measured and merits[-1] >= merits.max() - TUNING.measured_depth_slack * max(
        1, merits.max()
    ):
        return -1, Located.DEPTH, points[-1]
    merits, steps = merits[: len(_DEPTHS)], np.log(_DEPTHS)
    belief = softmax(TUNING.log_belief_per_merit * merits)
    mean = belief @ steps
    if np.sqrt(belief @ (steps - mean) ** 2) <= TUNING.triangulated_sigma:
        rays = (points[1] - points[0]) / (_DEPTHS[1] - _DEPTHS[0])
        place = points[0] + rays * (np.exp(mean) - _DEPTHS[0])
        return int(merits.argmax()), Located.TRIANGULATED, place
    guess = int(
        np.argmax(
            TUNING.log_belief_per_merit * merits - np.abs(steps - np.log(TUNING.guessed_depth_m))
        )
    )
    return guess, Located.GUESSED, points[guess]


def lasts(stamps: Sequence[int], seconds: float, observations: int = TUNING.min_frames) -> bool:
    return len(stamps) >= observations and stamps[-1] - stamps[0] >= seconds * NANOSECONDS


def is_convincing(evidence: Evidence, seconds: float) -> bool:
    stamps = [detection.observation.frame.stamp for detection in evidence.detections]
    if not (lasts(stamps, seconds / 2) and lasts(evidence.stamps, seconds)):
        return False
    # It may have been too far off to notice, or not yet there, so earlier refutals count less.
    since = sum(stamp > stamps[0] for stamp in evidence.refuted)
    refutals = since + min(len(evidence.refuted) - since, TUNING.earlier_refutals)
    if len(stamps) < TUNING.support_per_refutal * refutals:
        return False
    path = np.array([detection.observation.position for detection in evidence.detections])
    lately = max((i for i in range(len(stamps)) if lasts(stamps[i:], seconds)), default=0)
    if (
        evidence.located is Located.DEPTH
        or np.linalg.norm(np.ptp(path[lately:], axis=0)) < TUNING.parked_m
    ):
        return True
    # Straight ahead of the camera, any range fits, and the event then says that it is a guess.
    return evidence.weight >= TUNING.triangulating_iou * (len(stamps) - 1)


def is_other_moment(stamp: int, other: int) -> bool:
    return abs(stamp - other) >= TUNING.other_moment_s * NANOSECONDS


def rests_on_one_moment(evidence: Evidence) -> bool:
    """Whether a passer-by of the mapping lap could explain it."""
    stamps = [detection.observation.keyframe_stamp for detection in evidence.detections]
    return not is_other_moment(min(stamps), max(stamps))
