"""Telling that two nodes publish one transform. Neither TF nor a bag says who sent a message."""

from collections import deque

import numpy as np
from scipy.spatial.transform import Rotation

from terdnet_ros.frames import NANOSECONDS, Array

# Poses are compared by the camera's position, and by a point that it looks at.
_POINTS = np.array([[0, 0, 0, 1], [0, 0, 3, 1.0]])
HARMLESS = 0.1  # Metres by which those may differ.
_STAMP_JITTER = 0.03  # Seconds. At speed, it alone makes a zigzag.
_FEWEST_FLIPS, _CANCELLING_SHARE, _LEFT_OVER = 5, 0.8, 0.25
_ABRUPT = 0.5  # Seconds. Over longer steps, a camera may really swing to and fro.
_RECENT = 5 * NANOSECONDS


def disagreement(a: Array, b: Array) -> float:
    """Between two poses of the camera, in the metres of `HARMLESS`."""
    return float(np.linalg.norm(_POINTS @ (a - b).T))


def alternation(samples: Array, camera: Array, *, inverted: bool) -> tuple[float, float] | None:
    """The metres and degrees between two tracks, if the camera's pose flips between them.

    `samples` has rows of nanoseconds, position and quaternion. Unlike noise, a flip is undone
    exactly by the next; unlike a relocalisation, that happens again and again.
    """
    samples = samples[(np.abs(samples[:, 1:]) < 1e8).all(axis=1)]
    samples = samples[np.abs(samples[:, 4:]).max(axis=1) > 1e-6]
    if len(samples) <= _FEWEST_FLIPS:
        return None
    seconds, shifts = samples[:, 0] / NANOSECONDS, samples[:, None, 1:4]
    turns, points = Rotation.from_quat(samples[:, 4:]), (_POINTS @ camera.T)[:, :3]
    matrices = turns.as_matrix()
    placed = (points - shifts) @ matrices if inverted else points @ matrices.swapaxes(1, 2) + shifts
    track, periods = placed.reshape(-1, 6), np.diff(seconds)
    velocity = np.linalg.lstsq(np.c_[seconds, np.ones_like(seconds)], track, rcond=None)[0][0]
    steps = np.diff(track, axis=0) - periods[:, None] * velocity
    lengths = np.linalg.norm(steps, axis=1)
    least = HARMLESS + _STAMP_JITTER * np.linalg.norm(velocity)
    flips = np.flatnonzero(lengths > max(least, 0.3 * np.sort(lengths)[-_FEWEST_FLIPS]))
    if len(flips) < _FEWEST_FLIPS or np.mean(periods[flips] <= _ABRUPT) < 0.4:
        return None
    left_over = np.linalg.norm(steps[flips[1:]] + steps[flips[:-1]], axis=1)
    if np.mean(left_over < _LEFT_OVER * lengths[flips[1:]]) < _CANCELLING_SHARE:
        return None
    angles = (turns[flips].inv() * turns[flips + 1]).magnitude()
    metres = np.linalg.norm(steps[flips, :3], axis=1)
    return float(np.median(metres)), float(np.degrees(np.median(angles)))


class RivalClocks:
    """After a bag loops, stamps go on from its start. With a rival, they leap forward again."""

    def __init__(self, rewind: int) -> None:
        self._rewind = rewind
        self._left: int | None = None  # The newest stamp before the last rewind.
        self._leaps: deque[tuple[int, int]] = deque(maxlen=2)

    def step(self, newest: int, stamp: int) -> None:
        left = self._left
        if stamp < newest - self._rewind:
            self._left = newest
        elif left is not None and stamp > left:
            self._left = None
            if stamp - left < _RECENT and stamp - newest > self._rewind / 2:
                self._leaps.append((newest, stamp))

    def offset(self, newest: int) -> int:
        """Nanoseconds between the two clocks, or 0 if there is only one."""
        if len(self._leaps) < 2:
            return 0
        (_, earlier), (behind, ahead) = self._leaps
        is_current = min(abs(newest - behind), abs(newest - ahead)) < _RECENT
        return ahead - behind if is_current and 0 < ahead - earlier < _RECENT else 0
