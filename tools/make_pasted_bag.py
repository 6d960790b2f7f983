"""Turns a 7-Scenes sequence into a two-lap bag: even frames, then odd ones with a carton added."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import typer

from route_folders import read_route
from terdnet_ros.frames import NANOSECONDS, Array, Frame, size_of
from terdnet_ros.simulation.textures import carton_face
from terdnet_ros.sources.route_bag import RouteBag

_PERIOD = NANOSECONDS // 3  # Of every tenth frame, at 30 Hz.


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


def main(
    route: Path,
    out: Path,
    anchor: int = 0,
    distance: float = 1.2,
    side: float = 0.3,
    unchanged: bool = False,
) -> None:
    """The carton stands `distance` metres in front of frame number `anchor` of the folder."""
    frames = read_route(route)
    face = carton_face(np.random.default_rng(0), (170, 125, 80))
    placement = carton_in_front_of(frames[anchor].pose, distance, side, len(face))
    with RouteBag(out) as bag:
        for tick, frame in enumerate([*frames[::2], *frames[1::2]]):
            truth = np.zeros(frame.image.shape[:2], np.uint8)
            if frame.camera is not None and tick >= len(frames[::2]) and not unchanged:
                truth = paste(frame, frame.camera.K, face, placement)
            bag.add(replace(frame, stamp=NANOSECONDS + tick * _PERIOD), truth)


if __name__ == "__main__":
    typer.run(main)
