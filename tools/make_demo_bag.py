"""Renders the demo bag: two laps of a storeroom, on different paths and in different light.

Needs `pip install '.[render]'` and, without a screen, MUJOCO_GL=osmesa and Debian's libosmesa6.
"""

from pathlib import Path

import numpy as np
import typer
from scipy.spatial.transform import Rotation

from route_bag import MOUNT, RouteBag
from storeroom import Storeroom
from terdnet_ros.frames import NANOSECONDS, Array, Camera, Frame
from terdnet_ros.mapping.trajectory import pose_matrix

FRAMES_PER_LAP = 34
CAMERA = Camera(640, 480, np.array([[460, 0, 319.5], [0, 460, 239.5], [0, 0, 1]]))
START = 1_800_000_000 * NANOSECONDS


def camera_pose(index: int) -> Array:
    """The second lap starts between two keyframes, and weaves up to 12 cm off the first."""
    second = index >= FRAMES_PER_LAP
    bearing = 2 * np.pi * (index + 0.3 * second) / FRAMES_PER_LAP
    radius = 1.5 + second * 0.12 * np.sin(2 * bearing)
    heading = bearing + np.pi / 2 + second * np.radians(2) * np.cos(3 * bearing)
    position = radius * np.array([np.cos(bearing), np.sin(bearing), 0])
    return pose_matrix(position, Rotation.from_euler("ZY", [heading, np.radians(6)])) @ MOUNT


def main(out: Path, seed: int = 0) -> None:
    room, rng = Storeroom(seed, CAMERA), np.random.default_rng(seed)
    with RouteBag(out, jpeg_quality=80) as bag:
        for index in range(2 * FRAMES_PER_LAP):
            pose = camera_pose(index)
            image, depth, truth = room.render(pose, index // FRAMES_PER_LAP)
            # Localisation is off by about 2 cm and half a degree.
            error = pose_matrix(
                rng.normal(0, 0.012, 3), Rotation.from_rotvec(rng.normal(0, 0.005, 3))
            )
            # Centimetre steps compress to a third of the size.
            frame = Frame(START + index * NANOSECONDS, image, pose @ error, CAMERA, depth.round(2))
            bag.add(frame, truth)
    room.close()


if __name__ == "__main__":
    typer.run(main)
