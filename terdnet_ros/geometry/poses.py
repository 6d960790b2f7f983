"""Poses as 4x4 matrices, from the camera's optical frame to the map frame."""

import numpy as np
from scipy.spatial.transform import Rotation

from terdnet_ros.frames import Array

FURTHEST = 1e8  # Metres from the origin. Earth-centred and UTM coordinates are well within.


def offsets(poses: Array, pose: Array) -> tuple[Array, Array]:
    """Metres and degrees from each of (N, 4, 4) poses to one pose."""
    distances = np.linalg.norm(poses[:, :3, 3] - pose[:3, 3], axis=1)
    cosines = (np.einsum("nij,ij->n", poses[:, :3, :3], pose[:3, :3]) - 1) / 2
    return distances, np.degrees(np.arccos(np.clip(cosines, -1, 1)))


def pose_matrix(position: Array, rotation: Rotation) -> Array:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation.as_matrix(), position
    return matrix


def are_rigid(poses: Array) -> Array:
    """Of (N, 4, 4) poses. Loosely, since their rotations may have been rounded."""
    with np.errstate(all="ignore"):
        lengths = np.einsum("nij,nij->nj", poses[:, :3, :3], poses[:, :3, :3])
        return np.all((np.abs(lengths - 1) < 0.1) & (np.abs(poses[:, :3, 3]) <= FURTHEST), axis=1)


def offset(a: Array, b: Array) -> tuple[float, float]:
    """Metres and degrees between two poses."""
    metres, degrees = offsets(a[None], b)
    return float(metres[0]), float(degrees[0])


def is_within(a: Array, b: Array, metres: float, degrees: float) -> bool:
    own = offset(a, b)
    return own[0] <= metres and own[1] <= degrees


def transformed(transform: Array, points: Array) -> Array:
    return points @ transform[:3, :3].T + transform[:3, 3]


def fit_transform(sources: Array, targets: Array) -> tuple[Array, Array]:
    """The rigid transform that takes (N, 4, 4) poses on to others, and the metres left for each.

    Up to half of the pairs may be wrong.
    """
    # Each pose is four points, so that the poses of a straight line fix the rotation too.
    corners = np.vstack([np.eye(3), np.zeros(3)])
    source, target = (
        corners @ p[:, :3, :3].swapaxes(1, 2) + p[:, None, :3, 3] for p in (sources, targets)
    )

    def errors(transform: Array) -> Array:
        return np.linalg.norm(transformed(transform, source) - target, axis=2).mean(axis=1)

    some = slice(None, None, len(sources) // 50 + 1)
    best = min(targets[some] @ np.linalg.inv(sources[some]), key=lambda t: np.median(errors(t)))
    for _ in range(2):
        kept = (left := errors(best)) <= 3 * np.median(left)
        a, b = source[kept].reshape(-1, 3), target[kept].reshape(-1, 3)
        turn = Rotation.align_vectors(b - b.mean(axis=0), a - a.mean(axis=0))[0]
        best = pose_matrix(b.mean(axis=0) - turn.apply(a.mean(axis=0)), turn)
    return best, errors(best)
