"""A drive along a bumpy, cluttered wall, which needs no data and no renderer."""

from collections.abc import Iterator
from functools import cache

import cv2
import numpy as np

from terdnet_ros.frames import NANOSECONDS, Array, Camera, Frame
from terdnet_ros.geometry.camera import pixel_grid

_KEYFRAME_STEP, _FRAME_STEP = 0.16, 0.1  # Metres.
_ASIDE = 0.2  # The second lap is this far off. With no depth, that costs alignment the most.
_RATE = 5  # Frames a second.
_WALL, _PIXELS_A_METRE = (16, 8), 160  # It repeats beyond these metres.
_CRATE = np.array([(0.9, -0.2), (1.5, 0.3)])  # Two corners on the wall, in metres.
_COARSE = (160, 120)


def first_lap(frames: int, size: tuple[int, int]) -> Iterator[Frame]:
    """The keyframes for a second lap of this many frames."""
    for number in range(int((frames - 1) * _FRAME_STEP / _KEYFRAME_STEP) + 2):
        yield shot(number, (number * _KEYFRAME_STEP, 0), size, has_crate=False)[0]


def second_lap(frames: int, size: tuple[int, int]) -> Iterator[tuple[Frame, Array]]:
    """Each frame, and the true mask of a crate that shows in a fifth of them."""
    for number in range(frames):
        yield shot(10_000 + number, (number * _FRAME_STEP, _ASIDE), size, has_crate=number % 10 < 2)


def shot(
    number: int, position: tuple[float, float], size: tuple[int, int], *, has_crate: bool
) -> tuple[Frame, Array]:
    (width, height), pose = size, np.eye(4)
    pose[:2, 3] = position
    camera = Camera(*size, np.array([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]]))
    K = camera.K_at(_COARSE)
    rays = (pixel_grid(_COARSE) - K[:2, 2]) / K.diagonal()[:2]
    places = np.zeros_like(rays)
    for _ in range(12):  # Until each ray ends on the wall.
        places = position + rays * (4 + 0.5 * np.sin(1.6 * places).sum(axis=2, keepdims=True))
    places = cv2.resize(places.astype(np.float32), size)
    image, truth = _on(_clutter(), places), cv2.inRange(places, *_CRATE) * has_crate
    image[truth > 0] = _on(_planks(), places)[truth > 0]
    return Frame(number * NANOSECONDS // _RATE, image, pose, camera), truth


def _on(texture: Array, places: Array) -> Array:
    pixels = places * _PIXELS_A_METRE
    return cv2.remap(texture, pixels, None, cv2.INTER_LINEAR, None, cv2.BORDER_WRAP)


@cache
def _clutter() -> Array:
    """Random boxes, which give alignment as many matches as a busy photo does."""
    rng, size = np.random.default_rng(0), np.multiply(_WALL, _PIXELS_A_METRE)
    image, count = np.zeros((*size[::-1], 3), np.uint8), 15_000
    boxes = np.hstack([rng.integers(-60, size, (count, 2)), rng.integers(6, 70, (count, 2))])
    colours = rng.integers(40, 200, (count, 1)) + rng.integers(-25, 25, (count, 3))
    for box, colour in zip(boxes.tolist(), colours.tolist(), strict=True):
        cv2.rectangle(image, box, colour, cv2.FILLED)
    return image


@cache
def _planks() -> Array:
    image = np.full((20, 20, 3), (215, 140, 50), np.uint8)
    image[:2] //= 2
    return image
