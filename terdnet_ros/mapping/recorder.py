"""Deciding which frames become keyframes."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from terdnet_ros.alignment.aligner import align
from terdnet_ros.config import Config
from terdnet_ros.frames import NANOSECONDS, Array, Frame, Match
from terdnet_ros.geometry.view import View
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.mapping.retrieval import Visit
from terdnet_ros.mapping.store import MAX_STRIDE_M, Session


@dataclass(frozen=True)
class RecordingTuning:
    recent_s: float = 2.0  # Sharpness depends on the scene too, so only these frames are compared.
    blurred_ratio: float = 0.7  # Of a neighbour's sharpness.
    # Without poses, a view has moved on when its quickest parts have, by this share of the angle.
    flow_quantile: float = 0.8
    flow_share: float = 0.6
    unknown_s: float = 3.0  # A known place may go unrecognised for less.


TUNING = RecordingTuning()


class Recorder:
    """Of two neighbours, the clearly more blurred one gives way, whichever came first."""

    def __init__(self, keyframes: KeyframeMap, visit: Visit, config: Config) -> None:
        self._map, self._visit, self._config = keyframes, visit, config
        self._recent: dict[int, tuple[int, float]] = {}  # Stamp and sharpness, by keyframe.
        self._session: Session | None = None
        self._last: tuple[View, float] | None = None  # Without poses: the newest keyframe, and x.
        self._unknown_since: int | None = None
        self._reported: dict[int, Array] = {}

    def remember(self, keyframe_id: int, reported: Array) -> None:
        """Its pose before any correction, in case one is learnt later."""
        self._reported[keyframe_id] = reported

    def mend(self, corrected: Callable[[int, Array], Array]) -> None:
        """This run's keyframes get their poses anew, from their stamps and reported poses."""
        if self._reported:
            with self._map.store.db.transaction():
                for own, pose in self._reported.items():
                    self._map.store.set_pose(own, corrected(self._map.keyframes[own].stamp, pose))
            self._map.reload()

    def recorded_since(self, stamp: int) -> set[int]:
        return {own for own in self._reported if self._map.keyframes[own].stamp >= stamp}

    def take_back(self, keyframe_ids: Iterable[int], why: str) -> None:
        """As an edit, which can be undone."""
        if doomed := sorted(own for own in keyframe_ids if own in self._map.poses):
            with self._map.store.edit(f"take back {len(doomed)} keyframes: {why}") as edit:
                self._map.store.retire(doomed, edit)
            self._map.reload()

    def has_left(self, stamp: int) -> bool:
        """Without poses: whether no known place has been recognised for a while."""
        if self._unknown_since is None:
            self._unknown_since = stamp
        return (
            self._last is not None
            or abs(stamp - self._unknown_since) >= TUNING.unknown_s * NANOSECONDS
        )

    def end_session(self) -> None:
        """The camera is at a known place."""
        if self._last:  # Without poses, only that shows that it has left the new ones.
            self._visit.keyframe_ids.clear()
        self._session = self._last = self._unknown_since = None

    def record(self, frame: Frame) -> tuple[Match, bool]:
        """The keyframe that stands for this frame, and whether it is new."""
        if frame.has_pose:
            return self._record(frame)
        view, pose = View.from_frame(frame), np.eye(4)
        pose[0, 3] = self._place_in_line(view)
        self._visit.follow(frame.stamp, pose)
        match, is_new = self._record(replace(frame, pose=pose))
        if is_new:
            self._last = view, pose[0, 3]
        return Match(match.keyframe_id, math.nan, math.nan), is_new

    def _place_in_line(self, view: View) -> float:
        """One spacing on if the view has moved, and out of reach if it has jumped."""
        if self._last is None:
            return max((pose[0, 3] for pose in self._map.poses.values()), default=0) + self._gap
        last, x = self._last
        alignment = align(last, view, "homography")
        if not alignment.confirmed:
            return x + self._gap
        flow = np.linalg.norm(alignment.matches.live - alignment.matches.keyframe, axis=1)
        moved = np.degrees(np.quantile(flow, TUNING.flow_quantile)) if len(flow) else 0
        has_moved = moved > TUNING.flow_share * self._config.keyframe_angle
        return x + 1.01 * self._config.keyframe_distance * has_moved

    @property
    def _gap(self) -> float:
        return MAX_STRIDE_M + self._config.max_distance

    def _record(self, frame: Frame) -> tuple[Match, bool]:
        config, sharpness = self._config, measure_sharpness(frame.image)
        self._recent = {
            keyframe_id: (stamp, own)
            for keyframe_id, (stamp, own) in self._recent.items()
            if abs(frame.stamp - stamp) <= TUNING.recent_s * NANOSECONDS
        }
        near = self._map.close_to(frame.pose, frame.zoom)
        rivals = {m: self._recent[m.keyframe_id][1] for m in near if m.keyframe_id in self._recent}
        blurred = [match for match, own in rivals.items() if own < TUNING.blurred_ratio * sharpness]
        covering = [
            match
            for match in self._map.near(
                frame.pose, frame.zoom, config.keyframe_distance, config.keyframe_angle
            )
            if match not in blurred
            and self._map.keyframes[match.keyframe_id].session.appearance == config.appearance
        ]
        covering += [m for m, own in rivals.items() if sharpness < TUNING.blurred_ratio * own]
        if covering:
            return covering[0], False
        if self._session is None:
            self._session = Session(
                self._map.last_session + 1, config.appearance, config.mode == "auto"
            )
        added = self._map.add(frame, self._session)
        self._map.retire([match.keyframe_id for match in blurred])
        self._visit.keyframe_ids.add(added)
        self._recent[added] = frame.stamp, sharpness
        return Match(added, 0.0, 0.0), True


def measure_sharpness(image: Array) -> float:
    """By how much blurring weakens the gradients, in the direction where they lose least."""
    sharp = View.from_image(image).grey.astype(np.float32)
    blurred = cv2.GaussianBlur(sharp, (0, 0), 2.4)
    steps = ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1]))
    return min(
        cv2.norm(sharp[a], sharp[b]) / (cv2.norm(blurred[a], blurred[b]) + 1) for a, b in steps
    )
