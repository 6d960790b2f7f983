"""A TF tree that needs no ROS, so that live and recorded poses are looked up by the same code."""

from collections import deque
from contextlib import suppress

import numpy as np
from cachetools import LRUCache

from terdnet_ros.errors import NoPoseError, NotLinkedError
from terdnet_ros.frames import NANOSECONDS, Array
from terdnet_ros.mapping.rivals import HARMLESS, disagreement
from terdnet_ros.mapping.trajectory import Link, Sample, Trajectory

MAX_DEPTH = 200
# A detector may name a new frame for each thing it sees, so those long unused are forgotten.
MAX_FRAMES = 10_000
# A frame that is handed over so often, within so long, has two parents at once.
_HANDOVERS, _HANDOVER_SPAN = 3, 5 * NANOSECONDS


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
