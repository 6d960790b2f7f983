"""TF: transforms over time, and the chains between frames."""

import bisect
import math
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import cv2
import numpy as np
from cachetools import LRUCache
from scipy.spatial.transform import Rotation

from terdnet_ros.errors import NoPoseError, NotLinkedError, PoseNotYetError
from terdnet_ros.frames import NANOSECONDS, Array
from terdnet_ros.geometry.poses import FURTHEST, pose_matrix

# Poses are compared by the camera's position, and by a point that it looks at.
_POINTS = np.array([[0, 0, 0, 1], [0, 0, 3, 1.0]])
HARMLESS = 0.1  # Metres by which those may differ.
_STAMP_JITTER = 0.03  # Seconds. At speed, it alone makes a zigzag.
_FEWEST_FLIPS, _CANCELLING_SHARE, _LEFT_OVER = 5, 0.8, 0.25
_ABRUPT = 0.5  # Seconds. Over longer steps, a camera may really swing to and fro.
_RECENT = 5 * NANOSECONDS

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

MAX_DEPTH = 200
# A detector may name a new frame for each thing it sees, so those long unused are forgotten.
MAX_FRAMES = 10_000
# A frame that is handed over so often, within so long, has two parents at once.
_HANDOVERS, _HANDOVER_SPAN = 3, 5 * NANOSECONDS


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


class Sample(NamedTuple):
    """Kept as plain numbers: TF arrives far more often than it is looked up."""

    stamp: int
    position: tuple[float, float, float]
    quaternion: tuple[float, float, float, float]  # x, y, z, w.

    def matrix(self) -> Array:
        if not all(map(math.isfinite, (*self.position, *self.quaternion))):
            raise NoPoseError("holds NaN or infinity")
        if max(map(abs, self.position)) > FURTHEST:
            raise NoPoseError(f"is over {FURTHEST / 1000:,.0f} km long")
        if not 1e-6 < max(map(abs, self.quaternion)) < 1e6:
            raise NoPoseError("has a zero or huge quaternion")
        return pose_matrix(np.array(self.position), Rotation.from_quat(self.quaternion))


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


class _Branch:
    """A frame's transform from its parent. As in tf2, the last message says which that is."""

    def __init__(self, child: str, parent: str, trajectory: Trajectory) -> None:
        self.child, self.parent, self.trajectory = child, parent, trajectory
        self.contradiction = ""  # A deliberate change looks the same, so it costs no pose.
        self._former: tuple[str, Trajectory] | None = None
        self._handovers: deque[int] = deque(maxlen=_HANDOVERS)

    def hand_over(self, parent: str, fresh: Trajectory, stamp: int) -> None:
        if parent != self.parent:
            self._handovers.append(stamp)
            first, second = sorted((parent, self.parent))
            self.contradiction = f"TF gives '{self.child}' two parents, '{first}' and '{second}'"
        else:
            self.contradiction = f"{self._link} has two publishers, of which one is static"
        former, self._former = self._former, (self.parent, self.trajectory)
        returns = former and (former[0], former[1].static) == (parent, fresh.static)
        self.parent, self.trajectory = former if former and returns else (parent, fresh)

    def replace_static(self, sample: Sample) -> None:
        with suppress(NoPoseError):
            if disagreement(self.trajectory.newest.matrix(), sample.matrix()) > HARMLESS:
                self.contradiction = f"{self._link} has two static values, as from two publishers"

    def refuse_two_parents(self, stamp: int) -> None:
        times = self._handovers
        is_contested = len(times) == _HANDOVERS and abs(times[-1] - times[0]) < _HANDOVER_SPAN
        if is_contested and min(abs(stamp - time) for time in times) < _HANDOVER_SPAN:
            raise NoPoseError(f"{self.contradiction}, from two publishers; stop one")

    @property
    def _link(self) -> str:
        return _named(self.parent, self.child)


class TransformTree:
    def __init__(self, max_gap: float) -> None:
        self._max_gap = max_gap
        self._branches: LRUCache[str, _Branch] = LRUCache(MAX_FRAMES)  # By child.

    def add(self, parent: str, child: str, sample: Sample, *, static: bool) -> None:
        branch = self._branches.get(child)
        if branch is None or (branch.parent, branch.trajectory.static) != (parent, static):
            fresh = Trajectory(_named(parent, child), self._max_gap, static=static)
            if branch is None:
                branch = self._branches[child] = _Branch(child, parent, fresh)
            else:
                branch.hand_over(parent, fresh, sample.stamp)
        elif static:
            branch.replace_static(sample)
        branch.trajectory.add(sample)

    def connects(self, a: str, b: str) -> bool:
        return not set(self._ancestry(a)).isdisjoint(self._ancestry(b))

    def contradictions(self, *frames: str) -> list[str]:
        """Those above these frames. Others cannot move the camera."""
        found = []
        for chain in map(self._ancestry, frames):
            branches = [self._branches[frame] for frame in chain if frame in self._branches]
            found += [branch.contradiction for branch in branches if branch.contradiction]
            if len(branches) == len(chain):
                loop = sorted(chain[chain.index(branches[-1].parent) :])
                found.append(f"TF has a loop through {loop}, as from two publishers of one link")
        return list(dict.fromkeys(found))

    def lookup(self, target: str, source: str, stamp: int, *, final: bool) -> Array:
        """The 4x4 pose of `source` in `target`. Raises NoPoseError; never guesses."""
        return self.follow(target, source, stamp, Link(np.eye(4)), final=final).camera

    def follow(self, target: str, source: str, stamp: int, link: Link, *, final: bool) -> Link:
        """From a camera's pose in `source` to that in `target`."""
        above_source, above_target = self._ancestry(source), self._ancestry(target)
        common = next((frame for frame in above_source if frame in above_target), None)
        if common is None:
            raise NotLinkedError(
                f"TF does not link '{source}' to '{target}': above them it has "
                f"{above_source[1:]} and {above_target[1:]}"
                + f", and keeps only {MAX_FRAMES} frames" * (len(self._branches) == MAX_FRAMES)
                + "".join(f"; {text}" for text in self.contradictions(source, target))
            )
        up, down = (frames[: frames.index(common)] for frames in (above_source, above_target))
        for frame in (*up, *reversed(down)):
            branch, link = self._branches[frame], link._replace(inverted=frame in down)
            branch.refuse_two_parents(stamp)
            pose = branch.trajectory.at(stamp, final=final, link=link)
            link = Link(pose, may_correct=link.may_correct or not branch.trajectory.static)
        return link

    def _ancestry(self, frame: str) -> list[str]:
        """The frame and those above it, up to the root or to where a faulty tree loops."""
        frames = [frame]
        while (branch := self._branches.get(frames[-1])) and branch.parent not in frames:
            if len(frames) > MAX_DEPTH:
                raise NoPoseError(
                    f"TF has more than the limit of {MAX_DEPTH} links above '{frame}'"
                )
            frames.append(branch.parent)
        return frames


def _named(parent: str, child: str) -> str:
    return f"the transform from '{parent}' to '{child}'"
