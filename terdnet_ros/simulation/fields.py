"""Random fields and textures."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from terdnet_ros.frames import Array

Shape = tuple[int, ...]  # Rows, columns.


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def smooth_noise(rng: Generator, shape: Shape, cell: float) -> Array:
    """Noise of about unit deviation, with features about `cell` pixels across."""
    coarse = rng.standard_normal((int(shape[0] / cell) + 2, int(shape[1] / cell) + 2), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def ragged_noise(rng: Generator, shape: Shape, cell: float) -> Array:
    """Smooth noise with finer detail on top, like clouds or foliage."""
    roughness = rng.uniform(0.1, 0.5)
    octaves = [roughness**k * smooth_noise(rng, shape, max(cell / 3**k, 2)) for k in range(3)]
    return np.sum(octaves, axis=0)


def polygon(rng: Generator, shape: Shape) -> Array:
    """A float mask of a polygon that spans most of the shape; often a box seen in perspective."""
    if rng.random() < 0.55:
        corners = np.array([[0.1, 0.1], [0.9, 0.1], [0.9, 0.9], [0.1, 0.9]])
        corners += rng.uniform(-0.1, 0.1, (4, 2)) * rng.random()
    else:
        count = rng.integers(4, 12)
        angles = (np.arange(count) + rng.random(count)) * 2 * np.pi / count
        radii = rng.uniform(0.25, 0.5, (count, 1))
        corners = 0.5 + radii * np.column_stack([np.cos(angles), np.sin(angles)])
    mask = np.zeros(shape[:2], np.uint8)
    cv2.fillPoly(mask, [(corners * (shape[1], shape[0])).astype(np.int32)], (255,), cv2.LINE_AA)
    return mask.astype(np.float32) / 255


@cache
def pixel_grid(shape: Shape) -> Array:
    """float32 (rows, columns, 2) holding each pixel's x and y."""
    return np.dstack(np.meshgrid(np.arange(shape[1]), np.arange(shape[0]))).astype(np.float32)


def displace(image: Array, offsets: Array, interpolation: int = cv2.INTER_LINEAR) -> Array:
    """Each pixel taken from its own position plus its offset (x, y)."""
    sources = (pixel_grid(image.shape) + offsets).astype(np.float32)
    return cv2.remap(
        image, sources[..., 0], sources[..., 1], interpolation, borderMode=cv2.BORDER_REFLECT
    )


def blend(under: Array, over: Array, share: Array) -> Array:
    under, over, share = (np.asarray(part, np.float32) for part in (under, over, share))
    if share.ndim == 3:  # NumPy is slow to broadcast along a short last axis.
        share = cv2.merge([share] * max(np.shape(under)[-1:] + np.shape(over)[-1:])).reshape(
            *share.shape[:2], -1
        )
    return under + (over - under) * share


def mottled(rng: Generator, colour: ArrayLike, side: int) -> Array:
    shade = 1 + 0.04 * ragged_noise(rng, (side, side), 20)
    return np.clip(shade[..., None] * np.asarray(colour), 0, 255).astype(np.uint8)


def carton_face(rng: Generator, colour: ArrayLike) -> Array:
    """Card with tape, a label and a stencilled number."""
    face = mottled(rng, colour, 128)
    face[:, 58:70] = face[:, 58:70] * 0.8
    x, y = rng.integers(8, 70, 2).tolist()
    cv2.rectangle(face, (x, y, 44, 28), (240, 240, 235), cv2.FILLED)
    for bar in rng.integers(x + 4, x + 40, 12).tolist():
        cv2.line(face, (bar, y + 5), (bar, y + 22), (30, 30, 30))
    number = str(rng.integers(100, 999))
    cv2.putText(face, number, (70 - x, 118), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (50, 40, 35), 2)
    return face
