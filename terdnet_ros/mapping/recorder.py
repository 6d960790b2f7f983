"""Deciding which frames become keyframes."""

import cv2
import numpy as np

from terdnet_ros.alignment.view import View
from terdnet_ros.config import Config
from terdnet_ros.frames import NANOSECONDS, Array, Frame, Match
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.mapping.store import Standing

# Sharpness depends on the scene too, so only frames this close in time are compared.
_RECENT = 2 * NANOSECONDS
_BLURRED = 0.7  # Of a neighbour's sharpness.


class Recorder:
    """Of two neighbours, the clearly more blurred one gives way, whichever came first."""

    def __init__(self, keyframes: KeyframeMap, config: Config) -> None:
        self._map, self._config = keyframes, config
        self._recent: dict[int, tuple[int, float]] = {}  # Stamp and sharpness, by keyframe.
        self._generation: int | None = 0 if config.mode == "map" else None

    def end_stretch(self) -> None:
        """The camera is at a known place."""
        self._generation = None

    def record(self, frame: Frame) -> tuple[Match, bool]:
        """The keyframe that stands for this frame, and whether it is new."""
        config, sharpness = self._config, sharpness_of(frame.image)
        self._recent = {
            keyframe_id: (stamp, own)
            for keyframe_id, (stamp, own) in self._recent.items()
            if abs(frame.stamp - stamp) <= _RECENT
        }
        near = self._map.close_to(frame.pose)
        rivals = {m: self._recent[m.keyframe_id][1] for m in near if m.keyframe_id in self._recent}
        blurred = [match for match, own in rivals.items() if own < _BLURRED * sharpness]
        covering = [
            match
            for match in self._map.near(frame.pose, config.keyframe_distance, config.keyframe_angle)
            if match not in blurred
            and self._map.standing_of(match.keyframe_id).appearance == config.appearance
        ]
        covering += [match for match, own in rivals.items() if sharpness < _BLURRED * own]
        if covering:
            return covering[0], False
        if self._generation is None:
            self._generation = self._map.last_generation + 1
        added = self._map.add(frame, Standing(config.appearance, self._generation))
        self._map.retire([match.keyframe_id for match in blurred])
        self._recent[added.keyframe_id] = frame.stamp, sharpness
        return added, True


def sharpness_of(image: Array) -> float:
    """By how much blurring weakens the gradients, in the direction where they lose least."""
    sharp = View.of(image).grey.astype(np.float32)
    blurred = cv2.GaussianBlur(sharp, (0, 0), 2.4)
    steps = ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1]))
    return min(
        cv2.norm(sharp[a], sharp[b]) / (cv2.norm(blurred[a], blurred[b]) + 1) for a, b in steps
    )
