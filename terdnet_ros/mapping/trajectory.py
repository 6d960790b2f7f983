"""One rigid transform over time."""

import bisect
import math
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from terdnet_ros.errors import NoPoseError, PoseNotYetError
from terdnet_ros.frames import NANOSECONDS, Array
from terdnet_ros.mapping.rivals import RivalClocks, alternation

_KEPT_SAMPLES = 6000
# A pose this near the image in time may stand in when none lies on the image's other side.
_HOLD = NANOSECONDS // 20
_REWIND = NANOSECONDS
_JITTER = 1.1  # Poses at exactly the longest gap still count.
# A step that the camera's velocity does not explain is a jump beyond these.
_JUMP_METRES, _JUMP_DEGREES, _FASTEST_TURN = 1.0, 30.0, 180.0  # The last in degrees a second.
# A localiser's correction, such as map to odom, comes seldom and moves the camera little.
LONGEST_CORRECTION_GAP = 5 * NANOSECONDS
_CORRECTION_METRES, _CORRECTION_DEGREES, _OVERDUE_PERIODS = 0.5, 10.0, 1.5
_LONGEST_MOUNT = 3.0  # Metres.
# The search for rival publishers takes a millisecond.
_JUDGED_SPAN, _JUDGED_SAMPLES, _JUDGED_EVERY = 5 * NANOSECONDS, 1000, NANOSECONDS // 2
_FURTHEST = 1e8  # Metres from the origin. Earth-centred and UTM coordinates are well within.


class Sample(NamedTuple):
    """Kept as plain numbers: TF arrives far more often than it is looked up."""

    stamp: int
    position: tuple[float, float, float]
    quaternion: tuple[float, float, float, float]  # x, y, z, w.

    def matrix(self) -> Array:
        if not all(map(math.isfinite, (*self.position, *self.quaternion))):
            raise NoPoseError("holds NaN or infinity")
        if max(map(abs, self.position)) > _FURTHEST:
            raise NoPoseError(f"is over {_FURTHEST / 1000:,.0f} km long")
        if not 1e-6 < max(map(abs, self.quaternion)) < 1e6:
            raise NoPoseError("has a zero or huge quaternion")
        return pose_matrix(np.array(self.position), Rotation.from_quat(self.quaternion))


def pose_matrix(position: Array, rotation: Rotation) -> Array:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation.as_matrix(), position
    return matrix


def are_rigid(poses: Array) -> Array:
    """Of (N, 4, 4) poses. Loosely, since their rotations may have been rounded."""
    with np.errstate(all="ignore"):
        lengths = np.einsum("nij,nij->nj", poses[:, :3, :3], poses[:, :3, :3])
        return np.all((np.abs(lengths - 1) < 0.1) & (np.abs(poses[:, :3, 3]) <= _FURTHEST), axis=1)


class Link(NamedTuple):
    """How a transform carries the camera. Near odom's origin or far from it, only that counts."""

    camera: Array  # Its pose on this side of the transform.
    inverted: bool = False  # Whether this side is the parent's.
    may_correct: bool = (
        False  # Whether a transform nearer to the camera already follows its motion.
    )

    def carried(self, transform: Array) -> Array:
        return np.linalg.solve(transform, self.camera) if self.inverted else transform @ self.camera


class Trajectory:
    def __init__(self, name: str, max_gap: float, *, static: bool = False) -> None:
        self._name = name
        self._max_gap = max_gap * NANOSECONDS * _JITTER
        self.static = static
        self._samples: deque[Sample] = deque()  # By stamp, and then by arrival.
        self._clocks, self._without_rivals = RivalClocks(_REWIND), range(0)  # Of stamps.

    @property
    def newest(self) -> Sample:
        return self._samples[-1]

    def add(self, sample: Sample) -> None:
        samples = self._samples
        if samples and not self.static:
            self._clocks.step(samples[-1].stamp, sample.stamp)
        # A step back in time is a bag that loops or a simulator that was reset.
        if self.static or (samples and sample.stamp < samples[-1].stamp - _REWIND):
            samples.clear()
        if not samples or sample.stamp >= samples[-1].stamp:
            samples.append(sample)
        else:
            samples.insert(self._count_until(sample.stamp), sample)
        if len(samples) > _KEPT_SAMPLES:
            samples.popleft()

    def at(self, stamp: int, *, final: bool, link: Link | None = None) -> Array:
        """The camera's 4x4 pose beyond this transform or, with no `link`, the transform itself.

        `final` says that no newer sample is worth waiting for.
        """
        link = link or Link(np.eye(4))
        try:
            if self.static:
                return link.carried(self.newest.matrix())
            if not self._samples:
                raise PoseNotYetError("has not been received")
            if final:  # Once for each image is enough.
                self._refuse_rivals(stamp, link)
            return self._interpolate(stamp, final, link)
        except NoPoseError as error:
            raise type(error)(f"{self._name} {error}") from None

    def _count_until(self, stamp: int) -> int:
        return bisect.bisect_right(self._samples, stamp, key=lambda sample: sample.stamp)

    def _last_before(self, sample: Sample) -> Sample | None:
        count = self._count_until(sample.stamp - 1)
        return self._samples[count - 1] if count else None

    def _first_after(self, stamp: int) -> Sample | None:
        count = self._count_until(stamp)
        return self._samples[count] if count < len(self._samples) else None

    def _interpolate(self, stamp: int, final: bool, link: Link) -> Array:
        count, after = self._count_until(stamp), self._first_after(stamp)
        before = self._samples[count - 1] if count else self._samples[0]
        if stamp < before.stamp - _HOLD:
            raise NoPoseError(
                f"starts {(before.stamp - stamp) / NANOSECONDS:.2f} s after the image"
            )
        if stamp <= before.stamp:
            return link.carried(before.matrix())
        if after is None:
            age, earlier = stamp - before.stamp, self._last_before(before)
            if final and (age <= _HOLD or (earlier and _outlasts(earlier, before, age, link))):
                return link.carried(before.matrix())
            raise PoseNotYetError(f"is {age / NANOSECONDS:.2f} s older than the image")
        gap = after.stamp - before.stamp
        if gap > self._max_gap and not _is_correction(before, after, link):
            nearest = min(before, after, key=lambda sample: abs(sample.stamp - stamp))
            if abs(nearest.stamp - stamp) <= _HOLD:
                return link.carried(nearest.matrix())
            raise NoPoseError(f"has a gap of {gap / NANOSECONDS:.2f} s around the image")
        self._refuse_jump(before, after, link)
        start, end, share = before.matrix(), after.matrix(), (stamp - before.stamp) / gap
        if np.linalg.norm(link.camera[:3, 3]) > _LONGEST_MOUNT:
            # A correction turns about the robot. About odom's origin, it would swing it aside.
            return _between(link.carried(start), link.carried(end), share)
        return link.carried(_between(start, end, share))

    def _refuse_jump(self, before: Sample, after: Sample, link: Link) -> None:
        """A fast vehicle's steps are long but alike; a relocalisation is unlike its neighbours."""
        gap, step = after.stamp - before.stamp, _step(before, after, link)
        limits = _JUMP_METRES, _JUMP_DEGREES + _FASTEST_TURN * gap / NANOSECONDS
        if np.all(_sizes(step) <= limits):
            return
        later = self._first_after(after.stamp)
        for a, b in ((self._last_before(before), before), (after, later)):
            with suppress(NoPoseError):  # A neighbour may hold anything.
                expected = a and b and _step(a, b, link) * gap / (b.stamp - a.stamp)
                if expected is not None and np.all(_sizes(step - expected) <= limits):
                    return
        fault = "jumped by {:.1f} m and {:.0f}° around the image".format(*_sizes(step))
        raise NoPoseError(fault) if later else PoseNotYetError(fault)

    def _refuse_rivals(self, stamp: int, link: Link) -> None:
        if offset := self._clocks.offset(self.newest.stamp):
            seconds = offset / NANOSECONDS
            raise NoPoseError(
                f"has two publishers, whose stamps are {seconds:.1f} s apart; stop one"
            )
        if stamp in self._without_rivals:
            return
        last = self._count_until(stamp + _REWIND)
        first = max(self._count_until(stamp + _REWIND - _JUDGED_SPAN), last - _JUDGED_SAMPLES)
        recent = islice(self._samples, first, last)
        table = np.array([(s.stamp - stamp, *s.position, *s.quaternion) for s in recent], float)
        if apart := alternation(table.reshape(-1, 8), link.camera, inverted=link.inverted):
            raise NoPoseError(
                f"has two publishers: it alternates between poses {apart[0]:.2f} m and "
                f"{apart[1]:.0f}° apart; stop one"
            )
        self._without_rivals = range(stamp + 1, stamp + _JUDGED_EVERY)


def _step(before: Sample, after: Sample, link: Link) -> Array:
    """The camera's: its translation in metres, and its rotation vector in degrees."""
    start, end = link.carried(before.matrix()), link.carried(after.matrix())
    return np.array([end[:3, 3] - start[:3, 3], np.degrees(_turn(start, end))])


def _turn(start: Array, end: Array) -> Array:
    """As a rotation vector. SciPy takes twenty times as long over a single one."""
    return cv2.Rodrigues(end[:3, :3] @ start[:3, :3].T)[0][:, 0]


def _sizes(step: Array) -> Array:
    return np.linalg.norm(step, axis=1)


def _is_correction(before: Sample, after: Sample, link: Link) -> bool:
    if not link.may_correct or after.stamp - before.stamp > LONGEST_CORRECTION_GAP * _JITTER:
        return False
    metres, degrees = _sizes(_step(before, after, link))
    return bool(metres <= _CORRECTION_METRES and degrees <= _CORRECTION_DEGREES)


def _outlasts(earlier: Sample, last: Sample, age: int, link: Link) -> bool:
    """A correction holds until the next is overdue."""
    is_due = age > _OVERDUE_PERIODS * (last.stamp - earlier.stamp)
    return not is_due and _is_correction(earlier, last, link)


def _between(start: Array, end: Array, share: float) -> Array:
    pose = start + share * (end - start)
    pose[:3, :3] = cv2.Rodrigues(share * _turn(start, end))[0] @ start[:3, :3]
    return pose
