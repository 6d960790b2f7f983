"""A TF tree that needs no ROS, so that live and recorded poses are looked up by the same code."""

import numpy as np
from cachetools import LRUCache

from terdnet_ros.errors import NoPoseError, PoseNotYetError
from terdnet_ros.frames import Array
from terdnet_ros.mapping.trajectory import Sample, Trajectory

MAX_DEPTH = 200
# A detector may name a new frame for each thing it sees, so those long unused are forgotten.
MAX_FRAMES = 10_000


class TransformTree:
    def __init__(self, max_gap: float) -> None:
        self._max_gap = max_gap
        self._links: LRUCache[str, tuple[str, Trajectory]] = LRUCache(MAX_FRAMES)  # By child.

    def add(self, parent: str, child: str, sample: Sample, *, static: bool) -> None:
        link = self._links.get(child)
        if link is None or (link[0], link[1].static) != (parent, static):
            name = f"the transform from '{parent}' to '{child}'"
            link = self._links[child] = parent, Trajectory(name, self._max_gap, static=static)
        link[1].add(sample)

    def connects(self, a: str, b: str) -> bool:
        return not set(self._ancestry(a)).isdisjoint(self._ancestry(b))

    def lookup(self, target: str, source: str, stamp: int, *, final: bool) -> Array:
        """The 4x4 pose of `source` in `target`. Raises NoPoseError; never guesses."""
        above_source, above_target = self._ancestry(source), self._ancestry(target)
        common = next((frame for frame in above_source if frame in above_target), None)
        if common is None:
            raise PoseNotYetError(
                f"TF does not link '{source}' to '{target}': above them it has "
                f"{above_source[1:]} and {above_target[1:]}"
                + f", and keeps only {MAX_FRAMES} frames"
                * (len(self._links) == MAX_FRAMES)
            )

        def in_common(frames: list[str]) -> Array:
            pose = np.eye(4)
            for frame in frames[: frames.index(common)]:
                pose = self._links[frame][1].at(stamp, final=final) @ pose
            return pose

        return np.linalg.solve(in_common(above_target), in_common(above_source))

    def _ancestry(self, frame: str) -> list[str]:
        """The frame and those above it, up to the root or to where a faulty tree loops."""
        frames = [frame]
        while (link := self._links.get(frames[-1])) and link[0] not in frames:
            if len(frames) > MAX_DEPTH:
                raise NoPoseError(
                    f"TF has more than the limit of {MAX_DEPTH} links above '{frame}'"
                )
            frames.append(link[0])
        return frames
