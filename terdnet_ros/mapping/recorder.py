"""Deciding which frames become keyframes."""

from dataclasses import dataclass

import cv2
import numpy as np

from terdnet_ros.config import Config
from terdnet_ros.frames import NANOSECONDS, Array, Frame, Match
from terdnet_ros.geometry.view import View
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.mapping.retrieval import Visit
from terdnet_ros.mapping.store import Session


@dataclass(frozen=True)
class RecordingTuning:
    recent_s: float = 2.0  # Sharpness depends on the scene too, so only these frames are compared.
    blurred_ratio: float = 0.7  # Of a neighbour's sharpness.


TUNING = RecordingTuning()


class Recorder:
    """Of two neighbours, the clearly more blurred one gives way, whichever came first."""

    def __init__(self, keyframes: KeyframeMap, visit: Visit, config: Config) -> None:
        self._map, self._visit, self._config = keyframes, visit, config
        self._recent: dict[int, tuple[int, float]] = {}  # Stamp and sharpness, by keyframe.
        self._session: Session | None = None

    def end_session(self) -> None:
        """The camera is at a known place."""
        self._session = None

    def record(self, frame: Frame) -> tuple[Match, bool]:
        """The keyframe that stands for this frame, and whether it is new."""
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
