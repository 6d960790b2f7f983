"""A ChangeSim query sequence as a route. Its `t0` folder is the earlier lap."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from terdnet_ros.errors import InputError
from terdnet_ros.frames import NANOSECONDS, Array
from terdnet_ros.mapping.trajectory import Sample
from terdnet_ros.sources.pose_files import read_numbers

_PERIOD = NANOSECONDS // 10  # The files have no times.
# Its world and its camera have x forward, y right and z down.
_Z_UP = Rotation.from_euler("x", 180, degrees=True)
_OPTICAL = Rotation.from_matrix([[0, 0, 1], [1, 0, 0], [0, 1, 0]])


def pose_folder_of(folder: Path) -> Path | None:
    """Each t0 image is the one that was taken nearest to the t1 pose of its number."""
    whole = folder.resolve()
    poses = (whole.parent if whole.name == "t0" else whole) / "pose"
    return poses if poses.is_dir() and (folder / "rgb").is_dir() else None


def read_pose_folder(folder: Path, images: Sequence[Path]) -> list[Sample]:
    samples = []
    for number, image in enumerate(images):
        row = read_numbers(path := folder / f"{image.stem}.txt").ravel()
        if len(row) != 7 or not (np.isfinite(row).all() and row[3:].any()):
            raise InputError(f"{path} must hold one pose: x y z qx qy qz qw.")
        turn = (_Z_UP * Rotation.from_quat(row[3:]) * _OPTICAL).as_quat()
        samples.append(Sample(number * _PERIOD, tuple(_Z_UP.apply(row[:3])), tuple(turn)))
    return samples


def intrinsics_for(width: int, height: int) -> Array:
    """It sees 90 degrees from side to side."""
    return np.array([[width / 2, 0, width / 2], [0, width / 2, height / 2], [0, 0, 1]])
