"""One rigid transform over time."""

import bisect
from collections import deque
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from terdnet_ros.errors import NoPoseError, PoseNotYetError
from terdnet_ros.frames import NANOSECONDS, Array

_KEPT_SAMPLES = 6000
# A pose this near the image in time may stand in when none lies on the image's other side.
_HOLD = NANOSECONDS // 20
_REWIND = NANOSECONDS
_JUMP_METRES = 1.0
_FURTHEST = 1e8  # Metres from the origin. Earth-centred and UTM coordinates are well within.


class Sample(NamedTuple):
    """Kept as plain numbers: TF arrives far more often than it is looked up."""

    stamp: int
    position: tuple[float, float, float]
    quaternion: tuple[float, float, float, float]  # x, y, z, w.

    def rotation(self) -> Rotation:
        if not np.isfinite([*self.position, *self.quaternion]).all():
            raise NoPoseError("holds NaN or infinity")
        if max(map(abs, self.position)) > _FURTHEST:
            raise NoPoseError(f"is over {_FURTHEST / 1000:,.0f} km long")
        if not 1e-6 < max(map(abs, self.quaternion)) < 1e6:
            raise NoPoseError("has a zero or huge quaternion")
        return Rotation.from_quat(self.quaternion)

    def matrix(self) -> Array:
        return pose_matrix(np.array(self.position), self.rotation())


def pose_matrix(position: Array, rotation: Rotation) -> Array:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation.as_matrix(), position
    return matrix


def are_rigid(poses: Array) -> Array:
    """Of (N, 4, 4) poses. Loosely, since their rotations may have been rounded."""
    with np.errstate(all="ignore"):
        lengths = np.einsum("nij,nij->nj", poses[:, :3, :3], poses[:, :3, :3])
        return np.all((np.abs(lengths - 1) < 0.1) & (np.abs(poses[:, :3, 3]) <= _FURTHEST), axis=1)


class Trajectory:
    def __init__(self, name: str, max_gap: float, *, static: bool = False) -> None:
        self._name = name
        self._max_gap = max_gap * NANOSECONDS
        self.static = static
        self._samples: deque[Sample] = deque()

    def add(self, sample: Sample) -> None:
        samples = self._samples
        # A step back in time is a bag that loops or a simulator that was reset.
        if self.static or (samples and sample.stamp < samples[-1].stamp - _REWIND):
            samples.clear()
        if not samples or sample.stamp > samples[-1].stamp:
            samples.append(sample)
        elif samples[index := self._index(sample.stamp)].stamp == sample.stamp:
            samples[index] = sample
        else:
            samples.insert(index, sample)
        if len(samples) > _KEPT_SAMPLES:
            samples.popleft()

    def at(self, stamp: int, *, final: bool) -> Array:
        """The 4x4 transform at a stamp. `final` says that no newer sample is worth waiting for."""
        try:
            return self._samples[0].matrix() if self.static else self._interpolate(stamp, final)
        except NoPoseError as error:
            raise type(error)(f"{self._name} {error}") from None

    def _index(self, stamp: int) -> int:
        return bisect.bisect_left(self._samples, stamp, key=lambda sample: sample.stamp)

    def _interpolate(self, stamp: int, final: bool) -> Array:
        samples, index = self._samples, self._index(stamp)
        if not samples:
            raise PoseNotYetError("has not been received")
        if index == len(samples):
            age = stamp - samples[-1].stamp
            if final and age <= _HOLD:
                return samples[-1].matrix()
            raise PoseNotYetError(f"is {age / NANOSECONDS:.2f} s older than the image")
        after = samples[index]
        if after.stamp == stamp or (index == 0 and after.stamp - stamp <= _HOLD):
            return after.matrix()
        if index == 0:
            raise NoPoseError(f"starts {(after.stamp - stamp) / NANOSECONDS:.2f} s after the image")
        before = samples[index - 1]
        gap = after.stamp - before.stamp
        if gap > self._max_gap:
            nearest = min(before, after, key=lambda sample: abs(sample.stamp - stamp))
            if abs(nearest.stamp - stamp) <= _HOLD:
                return nearest.matrix()
            raise NoPoseError(f"has a gap of {gap / NANOSECONDS:.2f} s around the image")
        start, end = before.rotation(), after.rotation()
        step = np.subtract(after.position, before.position)
        if np.linalg.norm(step - self._velocity_beside(index) * gap) > _JUMP_METRES:
            raise NoPoseError(f"jumped by {np.linalg.norm(step):.1f} m around the image")
        share = (stamp - before.stamp) / gap
        turn = Rotation.from_rotvec(share * (start.inv() * end).as_rotvec())
        return pose_matrix(before.position + share * step, start * turn)

    def _velocity_beside(self, index: int) -> Array:
        """Metres a nanosecond on the step next to the one that ends at `index`.

        A fast vehicle's steps are long but alike; a relocalisation is unlike its neighbour.
        """
        end = index - 1 if index > 1 else index + 1
        if end == len(self._samples):
            return np.zeros(3)
        a, b = self._samples[end - 1], self._samples[end]
        return np.nan_to_num(np.subtract(b.position, a.position) / (b.stamp - a.stamp))
