"""Which keyframes a frame may be compared with, and which of them shows it best."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import cv2
import numpy as np

from terdnet_ros.config import MapConfig
from terdnet_ros.errors import MapError
from terdnet_ros.frames import NANOSECONDS, Array, Frame, Match, same_shape
from terdnet_ros.geometry.poses import offsets
from terdnet_ros.geometry.view import View
from terdnet_ros.geometry.warp import (
    Motion,
    RemapGrid,
    expected_plane,
    reported_motion,
    typical_inverse_depth,
)
from terdnet_ros.mapping.keyframe_map import KeyframeMap


@dataclass(frozen=True)
class RetrievalTuning:
    ranked: int = 64  # The nearest by pose. It bounds the time in a dense map.
    shortlist: int = 6
    # Merit is the share of the live image that a keyframe holds. One from further back holds more,
    # but smaller and with parallax.
    cost_per_m: float = 0.15
    merit_per_similarity: float = 0.7
    min_similarity: float = 0.25  # For a thumbnail to correct the heading.
    max_zoom_ratio: float = 1.5
    known_overlap: float = 0.5
    worthwhile_share: float = 0.05  # Of the live image, for a second keyframe to add.
    # From this near its keyframe, a view that shares nothing with it has changed.
    same_view_m: float = 0.15
    same_view_deg: float = 5.0
    # A visit ends this many reaches away, so that a wobble at the limit is no second visit, or
    # when the camera has not been heard of for this long.
    leaving_reaches: float = 1.5
    unseen_s: float = 10.0


TUNING = RetrievalTuning()


class Visit:
    """The keyframes that were recorded since the camera came to where it is."""

    def __init__(self, keyframes: KeyframeMap, max_angle: float) -> None:
        self._map, self._max_angle, self._stamp = keyframes, max_angle, 0
        self.keyframe_ids: set[int] = set()

    def hear(self, stamp: int) -> None:
        if stamp - self._stamp > TUNING.unseen_s * NANOSECONDS:
            self.keyframe_ids = set()
        self._stamp = stamp

    def follow(self, stamp: int, pose: Array) -> None:
        self.hear(stamp)
        ids = [i for i in self.keyframe_ids if i in self._map.poses]
        metres, degrees = offsets(np.reshape([self._map.poses[i] for i in ids], (-1, 4, 4)), pose)
        reaches = np.maximum(metres / [self._map.reach(i) for i in ids], degrees / self._max_angle)
        self.keyframe_ids = set(np.compress(reaches <= TUNING.leaving_reaches, ids).tolist())


class Retriever:
    """Poses give a shortlist by expected overlap. Thumbnails measure overlap and similarity."""

    def __init__(self, keyframes: KeyframeMap, config: MapConfig) -> None:
        self.map, self.visit = keyframes, Visit(keyframes, config.max_angle)

    def find(self, frame: Frame) -> list[Match]:
        """The keyframes in reach from earlier visits, nearest first."""
        self.visit.follow(frame.stamp, frame.pose)
        return self.around(frame)

    def around(self, frame: Frame) -> list[Match]:
        """The same for a pose that is only tried, and so does not move the visit on."""
        matches = self.map.in_reach(frame.pose, frame.zoom, TUNING.max_zoom_ratio)
        return [match for match in matches if match.keyframe_id not in self.visit.keyframe_ids]

    def is_new_view(self, frame: Frame, matches: Sequence[Match]) -> bool:
        """Whether these keyframes, though in reach, should each show too little of the frame."""
        if frame.camera is None or any(map(self.map.is_close, matches)):
            return False
        live = View.from_frame(frame)
        overlaps = (self._expected_overlap(live, match) for match in matches[: TUNING.ranked])
        return all(overlap < TUNING.known_overlap for overlap in overlaps)

    def why_none(self, frame: Frame) -> str:
        if not frame.has_pose:
            return "no keyframe looks like this frame"
        if self.map.in_reach(frame.pose, None, 1):
            return "no keyframe near this pose has this field of view"
        return "no keyframe is near this pose"

    def rank(self, live: View, matches: Sequence[Match]) -> list[Match]:
        """The best keyframe, and the one to try if that cannot be aligned."""
        matches = self._earliest(self._in_likest_appearance(live, matches))
        best, nearest = self._best(live, matches), matches[0]
        # Thumbnails choose at random in a scene that has mostly changed.
        return [best, nearest] if best != nearest and _is_trusted(nearest) else [best]

    def showing(
        self, live: View, wanted: Array, first: Match, matches: Sequence[Match]
    ) -> Match | None:
        """Of the first's appearance, the keyframe that should show most of these live pixels."""
        if live.pose is None or wanted.mean() < TUNING.worthwhile_share:
            return None
        sessions = {m: self.map.keyframes[m.keyframe_id].session for m in matches}
        alike = [m for m, own in sessions.items() if own.appearance == sessions[first].appearance]
        others = [match for match in self._earliest(alike)[: TUNING.ranked] if match != first]
        shares = {match: self._expected_overlap(live, match, wanted) for match in others}
        best = max(shares, key=shares.__getitem__, default=None)
        return best if best and shares[best] >= TUNING.worthwhile_share else None

    def is_same_view(self, live: View, match: Match) -> bool:
        """Whether the pose alone vouches for it."""
        return _is_trusted(match) and same_shape(self.map.view(match.keyframe_id).size, live.size)

    def by_likeness(self, live: View, matches: Sequence[Match]) -> list[Match]:
        """The best first, by their thumbnails alone. A damaged keyframe is passed over."""
        merits = {}
        for match in matches:
            with suppress(MapError):
                merits[match] = self._seen_merit(live, match)
        return sorted(merits, key=merits.__getitem__, reverse=True)

    def _in_likest_appearance(self, live: View, matches: Sequence[Match]) -> Sequence[Match]:
        """Edges hardly change with the light, so this goes by brightness."""
        groups: dict[str, list[Match]] = defaultdict(list)
        for match in matches:
            groups[self.map.keyframes[match.keyframe_id].session.appearance].append(match)
        if len(groups) == 1:
            return matches
        differences = {}
        for name, group in groups.items():
            with suppress(MapError):
                nearest = self.map.view(group[0].keyframe_id)
                differences[name] = np.abs(_light(nearest) - _light(live)).mean()
        return groups[min(differences, key=differences.__getitem__)] if differences else matches

    def _earliest(self, matches: Sequence[Match]) -> list[Match]:
        """What mode auto recorded later, beside a known route, may already show a change."""
        sessions = {match: self.map.keyframes[match.keyframe_id].session for match in matches}
        ages = {match: own.number * own.automatic for match, own in sessions.items()}
        first = min((ages[m] for m in matches if self.map.is_close(m)), default=np.inf)
        return [match for match in matches if ages[match] <= first]

    def _best(self, live: View, matches: Sequence[Match]) -> Match:
        """A damaged keyframe is passed over."""
        if len(matches) == 1:
            return matches[0]
        with suppress(MapError):
            live = _with_heading_from(self.map.view(matches[0].keyframe_id), live)
        ranked = sorted(matches[: TUNING.ranked], key=lambda m: -self._expected_merit(live, m))
        return (self.by_likeness(live, ranked[: TUNING.shortlist]) or matches)[0]

    def _expected_merit(self, live: View, match: Match) -> float:
        cost = 0 if live.pose is None else TUNING.cost_per_m * match.distance
        return self._expected_overlap(live, match) - cost

    def _expected_overlap(self, live: View, match: Match, wanted: Array | None = None) -> float:
        """The keyframe is not loaded for this; it is taken to have the live camera's lens."""
        if live.pose is None:
            return 0
        motion = reported_motion(self.map.poses[match.keyframe_id], live.pose)
        plane = motion.flattened(typical_inverse_depth(motion, live))
        return _overlap(live, live, plane, wanted)

    def _seen_merit(self, live: View, match: Match) -> float:
        keyframe = self.map.view(match.keyframe_id)
        plane, shift, similarity = _correlate(keyframe, live)
        overlap = _overlap(keyframe, live, plane.after_shift(shift, keyframe))
        cost = 0 if math.isnan(match.distance) else TUNING.cost_per_m * match.distance
        return overlap + TUNING.merit_per_similarity * similarity - cost


def _is_trusted(match: Match) -> bool:
    return match.distance <= TUNING.same_view_m and match.angle <= TUNING.same_view_deg


def _light(view: View) -> Array:
    return cv2.resize(view.intensity, (4, 3), interpolation=cv2.INTER_AREA)


def _correlate(keyframe: View, live: View) -> tuple[Motion, Array, float]:
    """The expected plane, the shift by which it is wrong, and the similarity without that."""
    plane = expected_plane(keyframe, live) or Motion.none(keyframe, live)
    warped = RemapGrid.between(keyframe, live, plane).orientations(live)
    return plane, *keyframe.orientations.find_in(warped)


def _with_heading_from(keyframe: View, live: View) -> View:
    """A wrong heading would fill the shortlist with keyframes that look the wrong way."""
    if live.pose is None:
        return live
    _, shift, similarity = _correlate(keyframe, live)
    if similarity < TUNING.min_similarity:
        return live
    pose = live.pose.copy()
    pose[:3, :3] = pose[:3, :3] @ keyframe.lens.turn_for(-shift)
    return replace(live, pose=pose)


def _overlap(keyframe: View, live: View, plane: Motion, wanted: Array | None = None) -> float:
    """The share of the live image that the keyframe holds, counting only `wanted` pixels."""
    pixels = keyframe.lens.project(plane.inverse().carry(live.lens.rays[2::4, 2::4]))
    return float(np.mean(keyframe.lens.holds(pixels) & (wanted is None or wanted[2::4, 2::4])))
