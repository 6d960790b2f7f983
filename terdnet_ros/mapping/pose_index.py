"""Finding keyframes by position and viewing direction."""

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
        self._ids, self._poses = list(ids), list(poses)
        self._rebuild()

    def add(self, keyframe_id: int, pose: Array) -> None:
        self._ids.append(keyframe_id)
        self._poses.append(pose)
        if len(self._ids) - self._tree.n > _UNINDEXED:
            self._rebuild()

    def near(self, pose: Array, metres: float, degrees: float) -> list[Match]:
        """The keyframes within both limits, nearest first."""
        radius = np.hypot(metres / self._metres, _chord(degrees) / _chord(self._degrees)) + 1e-6
        rows = self._tree.query_ball_point(self._points(pose[None])[0], radius)
        rows = [*sorted(rows), *range(self._tree.n, len(self._ids))]
        distances, angles = offsets(
            np.reshape([self._poses[row] for row in rows], (-1, 4, 4)), pose
        )
        order = np.argsort(
            np.hypot(distances / self._metres, angles / self._degrees), kind="stable"
        )
        within = (distances <= metres) & (angles <= degrees)
        return [
            Match(self._ids[rows[i]], float(distances[i]), float(angles[i]))
            for i in order[within[order]]
        ]

    def _rebuild(self) -> None:
        self._tree = KDTree(self._points(np.reshape(self._poses, (-1, 4, 4))))

    def _points(self, poses: Array) -> Array:
        rotations = poses[:, :3, :3].reshape(-1, 9) / _chord(self._degrees)
        return np.hstack([poses[:, :3, 3] / self._metres, rotations])


def _chord(degrees: float) -> float:
    """The distance between two rotation matrices, as vectors, that differ by this angle."""
    return float(np.sqrt(8) * np.sin(np.radians(degrees) / 2))
