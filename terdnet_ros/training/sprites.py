"""The pictures of things: float32 RGBA from 0 to 1."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from terdnet_ros.frames import Array, resized, size_of
from terdnet_ros.simulation.fields import blend, log_uniform, pixel_grid, polygon, ragged_noise
from terdnet_ros.training.vegetation import foliage_of

_MIN_DETAIL = 0.018


def cutout(rng: Generator, rgba: Array, size: float) -> Array:
    sprite = rgba[:, :: rng.choice([-1, 1])]
    scale = size / max(sprite.shape[:2]) * np.array([rng.uniform(0.85, 1.15), 1])
    width, height = np.maximum(scale * size_of(sprite), 4).astype(int)
    return resized(sprite, (width, height)).astype(np.float32) / 255


def patch(rng: Generator, photo: Array, size: float) -> Array:
    """A piece of a uint8 photo: a sign, a pole, a crate or, much reduced, a heap of rubbish."""
    aspect = log_uniform(rng, 0.3, 1) if rng.random() < 0.88 else rng.uniform(0.06, 0.15)
    rows, columns = rng.permutation([max(int(size), 8), max(int(size * aspect), 5)]).tolist()
    wanted = np.array([columns, rows]) / log_uniform(rng, 0.15, 1.3)
    width, height = np.minimum(wanted, size_of(photo)).astype(int).clip(1)
    left, top = rng.integers(np.array(size_of(photo)) - (width, height) + 1)
    colours = resized(photo[top : top + height, left : left + width], (columns, rows))
    alpha = polygon(rng, (rows, columns))
    if aspect > 0.3 and rng.random() < 0.45:
        cell = min(rows, columns) / 6
        body = cv2.blur(alpha, (int(cell) + 1,) * 2)
        alpha = np.clip((body * (1 + 0.3 * ragged_noise(rng, alpha.shape, cell)) - 0.5) * 20, 0, 1)
    return np.dstack([colours.astype(np.float32) / 255, alpha])


def graft(rng: Generator, scene: Array, elsewhere: Array) -> Array:
    """A part of another place, grown into the scene without a seam; as large as the scene.

    Real change seldom looks pasted: a wall gives way to a wall, one load to the next.
    """
    shape = scene.shape[:2]
    if rng.random() < 0.25:
        elsewhere = scene[:, ::-1]
    elsewhere = np.roll(elsewhere, rng.integers(shape[1]) * (rng.random() < 0.5), axis=1)
    reach = min(shape) * log_uniform(rng, 0.09, 0.55) * np.exp(rng.normal((0.15, -0.15), 0.3))
    centre = rng.uniform((0, 0.2), (1, 0.95)) * shape[::-1]
    distance = np.linalg.norm((pixel_grid(shape) - centre) / reach, int(rng.choice([2, 6])), axis=2)
    distance = distance + 0.15 * ragged_noise(rng, shape, reach.min())
    # The outline follows the edges of what goes, or of what comes.
    guide = scene if rng.random() < 0.5 else elsewhere
    markers = np.select([distance < 0.65, distance > 1.3], [2, 1]).astype(np.int32)
    basins = cv2.watershed(cv2.convertScaleAbs(cv2.blur(guide, (3, 3)), alpha=255), markers)
    inside = cv2.dilate((basins == 2).astype(np.float32), np.ones((3, 3)))

    colours = _in_the_light_of(rng, elsewhere, scene, inside)
    # Neither sky nor leaves are change, and one plain shade for another could be a shadow.
    step = (colours - scene).mean(axis=2)
    detail = cv2.blur(np.abs(step - cv2.blur(step, (15, 15))), (15, 15))
    alpha = inside * (detail > _MIN_DETAIL) * (cv2.blur(foliage_of(elsewhere), (15, 15)) < 0.5)
    return np.dstack([colours, cv2.GaussianBlur(alpha, (0, 0), log_uniform(rng, 0.6, 3))])


def _in_the_light_of(rng: Generator, image: Array, scene: Array, inside: Array) -> Array:
    around = cv2.dilate(inside, np.ones((25, 25))).astype(np.uint8)
    (own, own_spread), (wanted, spread) = (
        (part.ravel() for part in cv2.meanStdDev(pixels, mask=around)) for pixels in (image, scene)
    )
    pull = rng.uniform(0.5, 1)
    contrast = np.clip((spread.mean() + 0.02) / (own_spread.mean() + 0.02), 0.4, 1.8) ** pull
    return np.clip((image - own) * contrast + own + pull * (wanted - own), 0, 1).astype(np.float32)


def heap(rng: Generator, piece: Callable[[float], Array], size: float) -> Array:
    """Many small things together: rubble, stacked goods, a crowd."""
    rows, columns = max(int(size * rng.uniform(0.25, 0.6)), 8), max(int(size), 8)
    canvas = np.zeros((rows, columns, 4), np.float32)
    pieces = [piece(rows * rng.uniform(0.25, 0.8)) for _ in range(5)]
    for index in range(rng.integers(8, 40)):
        sprite = pieces[index % len(pieces)]
        middle = np.array(size_of(sprite)) / 2
        move: Array = cv2.getRotationMatrix2D(
            middle.tolist(), rng.normal(0, 40), rng.uniform(0.6, 1)
        )
        move[:, 2] += rng.uniform((0.12, 0.3), (0.88, 0.75)) * (columns, rows) - middle
        drawn: Array = cv2.warpAffine(sprite, move, (columns, rows))
        drawn[..., :3] *= rng.uniform(0.4, 1.1)
        canvas = blend(canvas, drawn, drawn[..., 3:])
    return canvas
