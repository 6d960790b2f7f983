"""A TF tree that needs no ROS, so that live and recorded poses are looked up by the same code."""

import numpy as np

from terdnet_ros.errors import PoseNotYetError
from terdnet_ros.frames import Array
from terdnet_ros.mapping.trajectory import Sample, Trajectory


class TransformTree:
    def __init__(self, max_gap: float) -> None:
        self._max_gap = max_gap
        self._parents: dict[str, str] = {}
        self._links: dict[str, Trajectory] = {}

    def add(self, parent: str, child: str, sample: Sample, *, static: bool) -> None:
        if self._parents.get(child) != parent or self._links[child].static != static:
            self._parents[child] = parent
            name = f"the transform from '{parent}' to '{child}'"
            self._links[child] = Trajectory(name, self._max_gap, static=static)
        self._links[child].add(sample)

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
            )

        def in_common(frames: list[str]) -> Array:
            pose = np.eye(4)
            for frame in frames[: frames.index(common)]:
                pose = self._links[frame].at(stamp, final=final) @ pose
            return pose

        return np.linalg.solve(in_common(above_target), in_common(above_source))

    def _ancestry(self, frame: str) -> list[str]:
        """The frame and those above it, up to the root or to where a faulty tree loops."""
        frames = [frame]
        while (parent := self._parents.get(frames[-1])) is not None and parent not in frames:
            frames.append(parent)
        return frames
