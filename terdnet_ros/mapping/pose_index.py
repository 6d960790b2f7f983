"""Finding keyframes by position and viewing direction."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from terdnet_ros.frames import Array, Match

# A k-d tree cannot grow, so the newest poses are searched directly until there are this many.
_UNINDEXED = 256


def offsets(poses: Array, pose: Array) -> tuple[Array, Array]:
    """Metres and degrees from each of (N, 4, 4) poses to one pose."""
    distances = np.linalg.norm(poses[:, :3, 3] - pose[:3, 3], axis=1)
    cosines = (np.einsum("nij,ij->n", poses[:, :3, :3], pose[:3, :3]) - 1) / 2
    return distances, np.degrees(np.arccos(np.clip(cosines, -1, 1)))


class PoseIndex:
    """`metres` of travel count as much as `degrees` of turning.

    The whole rotation is indexed, so the camera frame's axis convention does not matter.
    """

    def __init__(self, ids: Sequence[int], poses: Array, metres: float, degrees: float) -> None:
        self._metres, self._degrees = metres, degrees
        self._rebuild(np.array(ids, int), poses)

    def add(self, keyframe_id: int, pose: Array) -> None:
        if self._count == len(self._ids):
            self._rebuild(self._ids, self._poses)
        self._ids[self._count], self._poses[self._count] = keyframe_id, pose
        self._count += 1

    def near(self, pose: Array, metres: float, degrees: float) -> list[Match]:
        """The keyframes within both limits, nearest first."""
        radius = np.hypot(metres / self._metres, _chord(degrees) / _chord(self._degrees)) + 1e-6
        found = self._tree.query_ball_point(self._points(pose[None])[0], radius, return_sorted=True)
        rows = np.concatenate([np.array(found, int), np.arange(self._tree.n, self._count)])
        distances, angles = offsets(self._poses[rows], pose)
        within = np.flatnonzero((distances <= metres) & (angles <= degrees))
        order = within[np.argsort(self.gap(distances[within], angles[within]), kind="stable")]
        columns = (self._ids[rows[order]], distances[order], angles[order])
        return list(map(Match, *(column.tolist() for column in columns)))

    def gap(self, metres: Array, degrees: Array) -> Array:
        """What "nearest" goes by."""
        return np.hypot(metres / self._metres, degrees / self._degrees)

    def _rebuild(self, ids: Array, poses: Array) -> None:
        self._tree = KDTree(self._points(poses), balanced_tree=False)
        self._count, self._ids = len(ids), np.pad(ids, (0, _UNINDEXED))
        self._poses = np.pad(poses, ((0, _UNINDEXED), (0, 0), (0, 0)))

    def _points(self, poses: Array) -> Array:
        rotations = poses[:, :3, :3].reshape(-1, 9) / _chord(self._degrees)
        return np.hstack([poses[:, :3, 3] / self._metres, rotations])


def _chord(degrees: float) -> float:
    """The distance between two rotation matrices, as vectors, that differ by this angle."""
    return math.sqrt(8) * math.sin(math.radians(degrees) / 2)
