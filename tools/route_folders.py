"""Reading a public route: a 7-Scenes sequence, or KITTI odometry's left camera."""

from pathlib import Path

import numpy as np

from terdnet_ros.frames import NANOSECONDS, Camera, Frame, size_of
from terdnet_ros.image_files import find_images, read_rgb

_PERIOD = NANOSECONDS // 6  # The kitchen has every fifth frame, at 30 Hz.


def read_route(folder: Path) -> list[Frame]:
    """KITTI needs image_l/, poses.txt, and one K*.txt with the images' 3x3 intrinsics."""
    if (folder / "poses.txt").exists():
        paths, K = find_images(folder / "image_l"), np.loadtxt(next(folder.glob("K*.txt")))
        rows = np.loadtxt(folder / "poses.txt").reshape(-1, 3, 4)
        poses = [np.vstack([row, (0, 0, 0, 1)]) for row in rows]
    else:
        paths, K = sorted(folder.glob("*.color.*")), np.loadtxt(folder / "camera-intrinsics.txt")
        poses = [np.loadtxt(folder / f"{path.name.split('.')[0]}.pose.txt") for path in paths]
    images = [read_rgb(path) for path in paths]
    return [
        Frame(index * _PERIOD, image, pose, Camera(*size_of(image), K))
        for index, (image, pose) in enumerate(zip(images, poses, strict=True))
    ]
