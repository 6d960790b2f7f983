"""The pictures of things: float32 RGBA from 0 to 1."""

import string
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from terdnet_ros.frames import Array, image_size, resized
from terdnet_ros.simulation.fields import (
    blend,
    log_uniform,
    pixel_grid,
    polygon,
    ragged_noise,
    smooth_noise,
)
from terdnet_ros.training.appearance import find_foliage

_MIN_DETAIL = 0.018


def cutout(rng: Generator, rgba: Array, size: float) -> Array:
    sprite = rgba[:, :: rng.choice([-1, 1])]
    scale = size / max(sprite.shape[:2]) * np.array([rng.uniform(0.85, 1.15), 1])
    width, height = np.maximum(scale * image_size(sprite), 4).astype(int)
    return resized(sprite, (width, height)).astype(np.float32) / 255


def patch(rng: Generator, photo: Array, size: float) -> Array:
    """A piece of a uint8 photo: a sign, a pole, a crate or, much reduced, a heap of rubbish."""
    aspect = log_uniform(rng, 0.3, 1) if rng.random() < 0.88 else rng.uniform(0.06, 0.15)
    rows, columns = rng.permutation([max(int(size), 6), max(int(size * aspect), 5)]).tolist()
    wanted = np.array([columns, rows]) / log_uniform(rng, 0.15, 1.3)
    width, height = np.minimum(wanted, image_size(photo)).astype(int).clip(1)
    left, top = rng.integers(np.array(image_size(photo)) - (width, height) + 1)
    colours = resized(photo[top : top + height, left : left + width], (columns, rows))
    alpha = polygon(rng, (rows, columns))
    if aspect > 0.3 and rng.random() < 0.45:
        cell = min(rows, columns) / 6
        body = cv2.blur(alpha, (int(cell) + 1,) * 2)
        alpha = np.clip((body * (1 + 0.3 * ragged_noise(rng, alpha.shape, cell)) - 0.5) * 20, 0, 1)
    return np.dstack([colours.astype(np.float32) / 255, alpha])


def panel(rng: Generator, size: float) -> Array:
    """A door, a board or a sheet of paper: one plain colour, and perhaps a frame."""
    rows, columns = rng.permutation([int(size) + 4, int(size * rng.uniform(0.35, 1)) + 4]).tolist()
    colour = _colour(rng)
    colours = np.float32(colour) * (1 + 0.03 * smooth_noise(rng, (rows, columns), size))[..., None]
    for _ in range(rng.integers(4)):
        corners = np.sort(rng.random((2, 2)), axis=0) * (columns, rows)
        shade = (colour * rng.uniform(0.5, 1.2)).tolist()
        first, last = corners.astype(int).tolist()
        cv2.rectangle(colours, first, last, shade, 1 + int(size / 80))
    return np.dstack([colours.clip(0, 1), polygon(rng, (rows, columns))])


def cable(rng: Generator, size: float) -> Array:
    """Or a hose, a pole or a scribble."""
    side, steps = int(1.5 * size) + 8, 40
    bends = rng.normal(0, rng.choice([0, 0.1, 0.3]), steps // 4).repeat(4)
    headings = rng.uniform(0, np.pi) + bends.cumsum()
    path = np.column_stack([np.cos(headings), np.sin(headings)]).cumsum(axis=0)
    path = (path - path.min(axis=0)) / np.ptp(path, axis=0).max() * (side - 8) + 4
    strokes, thickness = (
        np.zeros((side, side), np.uint8),
        round(log_uniform(rng, 1.5, 2.5 + size / 25)),
    )
    cv2.polylines(strokes, [(16 * path).astype(np.int32)], False, (255,), thickness, cv2.LINE_AA, 4)
    return _inked(rng, strokes)


def writing(rng: Generator, size: float) -> Array:
    letters = "".join(rng.choice(list(string.ascii_letters + string.digits), rng.integers(1, 8)))
    font, weight = int(rng.integers(8)), int(rng.integers(3, 8))
    (width, height), below = cv2.getTextSize(letters, font, 2, weight)
    strokes = np.zeros((height + below + 16, width + 16), np.uint8)
    cv2.putText(strokes, letters, (8, height + 8), font, 2, (255,), weight, cv2.LINE_AA)
    cv2.dilate(strokes, np.ones((3, 3)), strokes)
    scale = max(size / max(strokes.shape), 16 / len(strokes))
    return _inked(rng, resized(strokes, np.ceil(scale * np.array(image_size(strokes))).astype(int)))


def stain(rng: Generator, size: float) -> Array:
    shape = int(size * rng.uniform(0.3, 1)) + 6, int(size) + 6
    return _inked(rng, (255 * _blot(rng, shape)).astype(np.uint8))


def _blot(rng: Generator, shape: tuple[int, int]) -> Array:
    distance = np.linalg.norm(pixel_grid(shape) / np.array(shape[::-1], np.float32) - 0.5, axis=2)
    edge = np.minimum(0.33 + 0.1 * ragged_noise(rng, shape, min(shape) / 2), 0.48)
    return np.clip((edge - distance) * min(shape), 0, 1)


def _inked(rng: Generator, strokes: Array) -> Array:
    shading = 1 + 0.1 * smooth_noise(rng, strokes.shape, 6)[..., None]
    colours = np.clip(np.float32(_colour(rng)) * shading, 0, 1)
    return np.dstack([colours, strokes * np.float32(rng.uniform(0.8, 1) / 255)])


def _colour(rng: Generator) -> Array:
    """Most things are nearly grey, and many of those nearly black or white."""
    return np.clip(rng.uniform(-0.1, 1.1) + rng.normal(0, rng.choice([0.02, 0.3]), 3), 0.03, 1)


def recoloured(rng: Generator, rgba: Array) -> Array:
    """With its shading as it was, in a colour that no change of light would give it."""
    own = np.array(cv2.mean(rgba, (rgba[..., 3] > 0.5).view(np.uint8))[:3]) + 0.02
    choices = rng.uniform(0.05, 0.95, (6, 3)) ** 1.5
    colour = choices[np.argmax(np.ptp(np.log(choices / own), axis=1) * rng.uniform(0.5, 1, 6))]
    shading = (rgba[..., :3].mean(axis=2, keepdims=True) + 0.1) / np.float32(own.mean() + 0.1)
    return np.dstack([np.clip(shading * np.float32(colour), 0, 1), rgba[..., 3]])


def paint(rng: Generator, scene: Array) -> Array:
    """A part of the scene in another colour. Like the next three, it is as large as the scene."""
    inside = _segment(rng, scene, log_uniform(rng, 0.03, 0.2), rng.random(2))
    alpha = cv2.GaussianBlur(inside * (find_foliage(scene) < 0.3), (0, 0), 0.7)
    return recoloured(rng, np.dstack([scene, alpha]))


def puddle(rng: Generator, scene: Array) -> Array:
    """It mirrors what stands above it."""
    rows, columns = scene.shape[:2]
    width = int(columns * log_uniform(rng, 0.1, 0.6)) + 4
    height = min(int(width * rng.uniform(0.15, 0.5)) + 4, rows // 3)
    top, left = rng.integers((rows // 2, 0), (rows - height + 1, columns - width + 1))
    source = rng.integers(top - height + 1)
    mirrored = scene[source : source + height, left : left + width][::-1]
    layer = np.dstack([scene, np.zeros((rows, columns), np.float32)])
    own = layer[top : top + height, left : left + width]
    own[..., :3] = blend(0.5 * own[..., :3], mirrored, np.array(rng.uniform(0.5, 0.9)))
    own[..., 3] = _blot(rng, (height, width))
    return layer


def erasure(rng: Generator, scene: Array) -> Array:
    """Background from close by, over something that stands out.

    What differs is then a real thing in its real place, and nothing in either image looks pasted.
    """
    reach, coarse = log_uniform(rng, 0.025, 0.22), resized(scene, (64, 48))
    near, wide = (cv2.GaussianBlur(coarse, (0, 0), 48 * reach * k) for k in (0.4, 1.5))
    salience = np.square(near - wide).sum(axis=2, dtype=float).ravel() ** 2 + 1e-20
    row, column = divmod(rng.choice(salience.size, p=salience / salience.sum()), 64)
    inside = _segment(rng, scene, reach, np.array([column + 0.5, row + 0.5]) / (64, 48))
    inside = cv2.dilate(inside, np.ones((3, 3)))
    rim = (cv2.dilate(inside, np.ones((7, 7))) > inside).view(np.uint8)
    steps = rng.choice([-1, 1], (5, 1)) * rng.normal((0, 3), (1, 0.7), (5, 2)) * reach * len(scene)
    shifted = (np.roll(scene, step, (0, 1)) for step in steps.astype(int).tolist())
    colours = min(shifted, key=lambda other: cv2.norm(scene, other, cv2.NORM_L1, rim))
    colours = colours + np.float32(np.subtract(cv2.mean(scene, rim), cv2.mean(colours, rim))[:3])
    return _where_unlike(rng, colours.clip(0, 1), scene, inside)


def graft(rng: Generator, scene: Array, elsewhere: Array) -> Array:
    """A part of another place, grown into the scene without a seam.

    Real change seldom looks pasted: a wall gives way to a wall, one load to the next.
    """
    if rng.random() < 0.25:
        elsewhere = scene[:, ::-1]
    elsewhere = np.roll(elsewhere, rng.integers(scene.shape[1]) * (rng.random() < 0.5), axis=1)
    # The outline follows the edges of what goes, or of what comes.
    guide, centre = scene if rng.random() < 0.5 else elsewhere, rng.uniform((0, 0.2), (1, 0.95))
    inside = _segment(rng, guide, log_uniform(rng, 0.06, 0.7), centre)
    colours = _in_the_light_of(rng, elsewhere, scene, inside)
    inside *= cv2.blur(find_foliage(elsewhere), (15, 15)) < 0.5  # Leaves are no change.
    return _where_unlike(rng, colours, scene, inside)


def _segment(rng: Generator, image: Array, reach: float, centre: Array) -> Array:
    """A mask that follows the image's edges. `reach` and `centre` are shares of the image."""
    shape = image.shape[:2]
    radii = min(shape) * reach * np.exp(rng.normal((0.15, -0.15), 0.3))
    x, y = ((np.arange(n) - c * n) / r for n, c, r in zip(shape[::-1], centre, radii, strict=True))
    power = rng.choice([2, 6])
    distance = (x**power + y[:, None] ** power).astype(np.float32) ** np.float32(1 / power)
    distance += 0.15 * ragged_noise(rng, shape, max(radii.min(), 2))
    markers = (2 * (distance < 0.65) + (distance > 1.3)).astype(np.int32)
    basins = cv2.watershed(cv2.convertScaleAbs(cv2.blur(image, (3, 3)), alpha=255), markers)
    return cv2.dilate((basins == 2).astype(np.float32), np.ones((3, 3)))


def _where_unlike(rng: Generator, colours: Array, scene: Array, inside: Array) -> Array:
    """Sky is no change, and one plain shade for another could be a shadow."""
    step, window = cv2.cvtColor(colours - scene, cv2.COLOR_RGB2GRAY), (len(scene) // 13 | 1,) * 2
    detail = cv2.blur(np.abs(step - cv2.blur(step, window)), window)
    alpha = inside * (detail > _MIN_DETAIL)
    return np.dstack([colours, cv2.GaussianBlur(alpha, (0, 0), log_uniform(rng, 0.6, 3))])


def _in_the_light_of(rng: Generator, image: Array, scene: Array, inside: Array) -> Array:
    around = cv2.dilate(inside, np.ones((25, 25))).astype(np.uint8)
    (own, own_spread), (wanted, spread) = (
        (part.ravel() for part in cv2.meanStdDev(pixels, mask=around)) for pixels in (image, scene)
    )
    pull = rng.uniform(0.5, 1)
    contrast = np.clip((spread.mean() + 0.02) / (own_spread.mean() + 0.02), 0.4, 1.8) ** pull
    offset = own * (1 - contrast) + pull * (wanted - own)
    return cv2.transform(image, np.column_stack([contrast * np.eye(3), offset])).clip(0, 1)


def heap(rng: Generator, piece: Callable[[float], Array], size: float) -> Array:
    """Many small things together: rubble, stacked goods, a crowd."""
    rows, columns = max(int(size * rng.uniform(0.25, 0.6)), 8), max(int(size), 8)
    canvas = np.zeros((rows, columns, 4), np.float32)
    pieces = [piece(rows * rng.uniform(0.25, 0.8)) for _ in range(5)]
    for index in range(rng.integers(8, 40)):
        sprite = pieces[index % len(pieces)]
        middle = np.array(image_size(sprite)) / 2
        move: Array = cv2.getRotationMatrix2D(
            middle.tolist(), rng.normal(0, 40), rng.uniform(0.6, 1)
        )
        move[:, 2] += rng.uniform((0.12, 0.3), (0.88, 0.75)) * (columns, rows) - middle
        drawn: Array = cv2.warpAffine(sprite, move, (columns, rows))
        drawn[..., :3] *= rng.uniform(0.4, 1.1)
        canvas = blend(canvas, drawn, drawn[..., 3:])
    return canvas
