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
