"""Turns a 7-Scenes sequence into a two-lap bag: even frames, then odd ones with a carton added."""

from pathlib import Path

import cv2
import numpy as np
import typer

from terdnet_ros.frames import NANOSECONDS, Array, Camera, Frame, size_of
from terdnet_ros.simulation.textures import carton_face
from terdnet_ros.sources.image_files import read_rgb
from terdnet_ros.sources.route_bag import RouteBag


def carton_in_front_of(pose: Array, distance: float, side: float, pixels: int) -> Array:
    """4x3, from a pixel of the carton's face to its point in the room."""
    step = side / pixels
    return pose @ np.array(
        [[step, 0, -side / 2], [0, step, -side / 2], [0, 0, distance], [0, 0, 1]]
    )


def paste(frame: Frame, K: Array, face: Array, placement: Array) -> Array:
    """Draw the face into the frame's image, over whatever is there, and return its mask."""
    homography = K @ np.linalg.solve(frame.pose, placement)[:3]
    corners = np.array([[x, y, 1] for x in (0, len(face)) for y in (0, len(face))])
    if np.any(corners @ homography[2] < 0.2):  # Behind the camera.
        return np.zeros(frame.image.shape[:2], np.uint8)
    size = size_of(frame.image)
    whole = np.full(face.shape[:2], 255, np.uint8)
    mask = cv2.warpPerspective(whole, homography, size, flags=cv2.INTER_NEAREST)
    drawn = cv2.warpPerspective(face, homography, size, borderMode=cv2.BORDER_REPLICATE)
    cv2.copyTo(drawn, mask, frame.image)
    return mask


def main(route: Path, out: Path, anchor: int = 0, distance: float = 1.2, side: float = 0.3) -> None:
    """The carton stands `distance` metres in front of frame number `anchor` of the folder."""
    images = sorted(route.glob("*.color.*"))
    poses = [np.loadtxt(route / f"{path.name.split('.')[0]}.pose.txt") for path in images]
    K = np.loadtxt(route / "camera-intrinsics.txt")
    face = carton_face(np.random.default_rng(0), (170, 125, 80))
    placement = carton_in_front_of(poses[anchor], distance, side, len(face))
    order = [*range(0, len(images), 2), *range(1, len(images), 2)]
    with RouteBag(out) as bag:
        for tick, index in enumerate(order, start=1):
            image = read_rgb(images[index])
            frame = Frame(tick * NANOSECONDS, image, poses[index], Camera(*size_of(image), K))
            unchanged = np.zeros(image.shape[:2], np.uint8)
            bag.add(frame, paste(frame, K, face, placement) if index % 2 else unchanged)


if __name__ == "__main__":
    typer.run(main)
