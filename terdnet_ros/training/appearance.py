"""Differences between visits that are not change: light, weather and the camera.

Images here are float32 RGB from 0 to 1. `severity` runs from 0 (the same minute) to 1.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from terdnet_ros.frames import Array, image_size, resized
from terdnet_ros.simulation.fields import (
    Shape,
    blend,
    displace,
    log_uniform,
    pixel_grid,
    polygon,
    ragged_noise,
    smooth_noise,
)

_LEAF_COLOURS = [(0.25, 0.4, 0.15), (0.15, 0.25, 0.13), (0.45, 0.55, 0.2), (0.6, 0.42, 0.15)]
_PLANTED_SHARE = 0.25
_SHADOWED_SHARE = 0.3
_TWIGS = 5  # Levels of branching.

_DARKEST, _BRIGHTEST = 0.15, 0.7  # The mean that automatic exposure allows.


def find_foliage(image: Array) -> Array:
    """How much each pixel of a float32 RGB image looks like leaves, from 0 to 1."""
    red, green, blue = cv2.split(cv2.GaussianBlur(image, (0, 0), 2))
    return np.clip((green - np.maximum(0.95 * red, blue) - 0.01) * 25, 0, 1)


def snowed_on(rng: Generator, image: Array) -> Array:
    shape = image.shape[:2]
    height = np.linspace(0, 1, shape[0], dtype=np.float32)[:, None]
    drifts = 0.04 * ragged_noise(rng, shape, 30) + 0.07 * smooth_noise(rng, shape, 200)
    ground = (height - rng.uniform(0.65, 0.9) + drifts) * log_uniform(rng, 8, 60)
    white = rng.uniform(0.65, 1.15) + 0.06 * ragged_noise(rng, shape, 20)[..., None]
    white = white * np.array([0.93, 0.96, 1]) + rng.uniform(0, 0.3) * (image - 0.5)
    return blend(image, white.clip(0, 1), ground.clip(0, min(rng.uniform(0.7, 1.5), 1))[..., None])


@dataclass(frozen=True, eq=False)
class Grove:
    cover: Array  # From 0 to 1.
    wood: Array  # Trunks and branches, from 0 to 1.
    leaf_photos: Callable[[Generator], Array] | None

    @classmethod
    def random(
        cls, rng: Generator, scene: Array, leaf_photos: Callable[[Generator], Array] | None
    ) -> "Grove | None":
        """The scene's own foliage, and sometimes a stand of trees as well."""
        shape = scene.shape[:2]
        grey = scene.mean(axis=2)
        is_rough = cv2.blur(np.abs(grey - cv2.blur(grey, (5, 5))), (9, 9)) > 0.015
        cover = np.clip(2 * cv2.blur(find_foliage(scene) * is_rough, (13, 13)) - 0.4, 0, 1)
        if rng.random() < _PLANTED_SHARE:
            height = np.linspace(0, 1, shape[0], dtype=np.float32)[:, None]
            above_ground = (rng.uniform(0.6, 1) - height) * 25 + ragged_noise(rng, shape, 40)
            crowns = 1.5 * ragged_noise(rng, shape, 110) + 3 * height + rng.uniform(-2, 2)
            cover = np.maximum(cover, np.minimum(above_ground, 3 * crowns).clip(0, 1))
        return cls(cover, _wood(rng, shape), leaf_photos) if cover.mean() > 0.05 else None

    def grown(self, rng: Generator, image: Array) -> Array:
        """In a season of its own."""
        shape, season = image.shape[:2], rng.random()
        cover = cv2.blur(self.cover, (15, 15)) * (1 + 0.2 * ragged_noise(rng, shape, 8))
        cover = displace(cover, np.dstack([6 * smooth_noise(rng, shape, 40) for _ in range(2)]))
        cover = np.clip(5 * cover - 1.7, 0, 1)[..., None]
        if season < 0.6:
            return blend(image, self._in_leaf(rng, shape), cover)
        snow = max(rng.uniform(-0.7, 1), 0)
        image = blend(image, self._bare(rng, shape, snow), cover)
        return snowed_on(rng, image) if snow else image

    def _in_leaf(self, rng: Generator, shape: Shape) -> Array:
        if self.leaf_photos and rng.random() < 0.6:
            photo = self.leaf_photos(rng)
            width, height = (np.array(image_size(photo)) * rng.uniform(0.3, 0.7)).astype(int)
            left = rng.integers(photo.shape[1] - width)
            leaves = resized(photo[-height:, left : left + width], (shape[1], shape[0])) / 255
        else:
            grain = [smooth_noise(rng, shape, rng.uniform(1.2, 2) * 2.5**k) for k in range(3)]
            leaves = np.exp(0.3 * np.sum(grain, axis=0))[..., None] * rng.choice(_LEAF_COLOURS)
        # Crowns in the sun, and the gloom beneath them.
        sun = np.exp(ragged_noise(rng, shape, 45) * rng.uniform(0.1, 0.8) + rng.normal(-0.3, 0.7))
        showing = self.wood * (ragged_noise(rng, shape, 35) > 0.6)
        return blend(leaves * sun[..., None], np.full(3, 0.08), showing[..., None]).clip(0, 1)

    def _bare(self, rng: Generator, shape: Shape, snow: float) -> Array:
        thicket = cv2.resize(_wood(rng, (2 * shape[0], 2 * shape[1])), (shape[1], shape[0]))
        streaks = cv2.blur(smooth_noise(rng, shape, 1.5), (1, int(rng.integers(1, 9))))
        depth = np.exp(0.5 * streaks + 0.35 * ragged_noise(rng, shape, 50))
        tint = np.array([1, 1, 1]) + rng.uniform(-0.18, 0.25) * np.array([-1, -0.3, 1])
        grey = rng.uniform(0.15, 0.65) * depth
        for wood in (0.7 * thicket, self.wood):
            grey = blend(grey, np.array(1.0), snow * np.roll(wood, -1, axis=0))
            grey = blend(grey, np.array(rng.uniform(0.03, 0.2)), wood)
        return (grey[..., None] * tint).clip(0, 1)


def _wood(rng: Generator, shape: Shape) -> Array:
    canvas = np.zeros(shape, np.uint8)
    count = int(rng.integers(3, 10) * (shape[1] / 256) ** 2) + 1
    starts = rng.uniform((0, 0.6), (1, 1.1), (count, 2)) * shape[::-1]
    angles = rng.normal(0, 0.08, count)
    lengths, thickness = shape[0] * rng.uniform(0.3, 0.9, count), log_uniform(rng, 2, 7)
    for _ in range(_TWIGS):
        steps = lengths[:, None] * np.column_stack([np.sin(angles), -np.cos(angles)])
        bends = starts + steps / 2 + rng.normal(0, 0.04, steps.shape) * lengths[:, None]
        lines = np.stack([starts, bends, starts + steps], axis=1).astype(np.int32)
        cv2.polylines(canvas, list(lines), False, (255,), max(int(thickness), 1), cv2.LINE_AA)
        parents = np.repeat(np.arange(len(starts)), 3)
        starts = starts[parents] + steps[parents] * rng.uniform(0.4, 1, (len(parents), 1))
        angles = angles[parents] + rng.normal(0, 0.7, len(parents))
        lengths, thickness = lengths[parents] * 0.42, thickness / 2
    return canvas.astype(np.float32) / 255


def weather(rng: Generator, image: Array, severity: float) -> Array:
    """Acts on the background only: wind, season, clouds and snow."""
    shape = image.shape[:2]
    red, _, blue = cv2.split(cv2.GaussianBlur(image, (0, 0), 2))
    foliage = find_foliage(image)[..., None]
    height = np.linspace(0, 1, shape[0], dtype=np.float32)[:, None]
    if severity and rng.random() < 0.35:
        cell = rng.uniform(3, 10)
        ripples = np.dstack([smooth_noise(rng, shape, cell) for _ in range(2)])
        patch = np.clip(smooth_noise(rng, shape, 150), 0, 1)[..., None]
        image = displace(image, ripples * np.maximum(foliage, 0.5 * patch) * rng.uniform(1, 3))
    if rng.random() < 0.5 * severity:
        tint = rng.uniform((0.9, 0.8, 0.5), (1.5, 1.1, 1.2))
        frost = np.clip(ragged_noise(rng, shape, 5), 0, 1)[..., None] * max(rng.uniform(-1, 0.8), 0)
        image = blend(image, _grey(image) * tint + rng.uniform(0, 0.25) + frost, foliage)
    if rng.random() < 0.7 * severity:
        sky = np.clip((blue - 0.55) * 8, 0, 1) * (blue >= red) * np.clip(2 - 3 * height, 0, 1)
        clouds = np.clip(ragged_noise(rng, shape, 50) * 0.5 + rng.random(), 0, 1)[..., None]
        clear = np.array([0.35, 0.55, 0.9]) if rng.random() < 0.6 else np.array([0.45, 0.5, 0.55])
        image = blend(image, blend(clear, np.full(3, rng.uniform(0.7, 1)), clouds), sky[..., None])
    if rng.random() < 0.2 * severity:
        image = snowed_on(rng, image)
    return image


def light(rng: Generator, image: Array, severity: float) -> Array:
    shape = image.shape[:2]
    gain = np.exp(severity * (rng.normal(0, 0.3) + 0.25 * smooth_noise(rng, shape, 160)))
    image = image * gain[..., None] * np.exp(rng.normal(0, 0.1 * severity, 3)).astype(np.float32)
    if rng.random() < 0.55 * severity:
        shade = cv2.GaussianBlur(_shadow(rng, shape), (0, 0), log_uniform(rng, 0.6, 6))[..., None]
        depth = log_uniform(rng, 0.12, 0.75)
        image = blend(image * depth**-0.25, image * depth * np.array([0.9, 1, 1.1]), shade)
    if rng.random() < 0.25 * severity:
        offsets = pixel_grid(shape) - rng.random(2) * shape[::-1]
        spot = np.exp(-np.square(offsets / log_uniform(rng, 15, 130)).sum(axis=2))[..., None]
        is_glare = rng.random() < 0.5
        image = image + spot * rng.uniform(0.2, 0.7) if is_glare else image * (0.2 + spot)
    if rng.random() < 0.15 * severity:
        image = blend(image, np.full(3, rng.uniform(0.3, 0.9)), np.array(rng.uniform(0.2, 0.55)))
    saturation = 0 if rng.random() < 0.05 * severity else np.exp(rng.normal(0, 0.35 * severity))
    image = blend(_grey(image), image, np.array(saturation))
    image = np.clip(image * min(_BRIGHTEST / (image.mean() + 1e-3), 1), 0, 1)
    if rng.random() < 0.25 * severity:  # A hard tone curve loses the shadows and the highlights.
        return np.clip((image - rng.uniform(0.03, 0.2)) * rng.uniform(1.1, 1.7), 0, 1)
    if rng.random() < 0.2 * severity:  # Exposed for the sky, or at dusk.
        return cv2.pow(image, rng.uniform(1.3, 2)) * np.float32(rng.uniform(0.55, 1))
    return cv2.pow(image, np.exp(rng.normal(0, 0.22 * severity)))


def _shadow(rng: Generator, shape: tuple[int, ...]) -> Array:
    """Of leaves, of a building or of a roof's edge."""
    kind = rng.random()
    if kind < 0.45:
        return (ragged_noise(rng, shape, log_uniform(rng, 20, 200)) > 0.3).astype(np.float32)
    outline = polygon(rng, shape)
    place = np.column_stack([rng.normal(np.eye(2), 0.4), rng.normal(0, 0.35, 2) * shape[::-1]])
    return cv2.warpAffine(outline if kind < 0.8 else 1 - outline, place, shape[::-1])


def with_small_shadows(rng: Generator, pixels: Array) -> Array:
    """uint8 in and out. Posts and boxes out of view cast them, as sharp as a thing's own edge."""
    if rng.random() > _SHADOWED_SHARE:
        return pixels
    shade, side = np.zeros(pixels.shape[:2], np.uint8), min(pixels.shape[:2])
    for _ in range(rng.integers(1, 7)):
        size = side * log_uniform(rng, 0.01, 0.1), side * log_uniform(rng, 0.05, 0.6)
        lean = rng.normal(0, 4) if rng.random() < 0.5 else rng.uniform(0, 180)
        corners = cv2.boxPoints(((rng.random(2) * image_size(pixels)).tolist(), size, lean))
        cv2.fillPoly(shade, [corners.astype(np.int32)], (255,), cv2.LINE_AA)
    cover = cv2.GaussianBlur(shade / np.float32(255), (0, 0), log_uniform(rng, 0.5, 2.5))
    return np.rint(pixels * (1 - rng.uniform(0.15, 0.5) * cover[..., None])).astype(np.uint8)


@dataclass(frozen=True)
class Sensor:
    """What one camera does to every image."""

    coarseness: float  # Image pixels to one of its own.
    gamma: float
    saturation: float
    noise: float
    quality: int  # Of its JPEG.

    @classmethod
    def random(cls, rng: Generator) -> "Sensor":
        return cls(
            coarseness=1 if rng.random() < 0.7 else rng.uniform(1.1, 2),
            gamma=float(np.exp(rng.normal(0.05, 0.2))),
            saturation=0 if rng.random() < 0.06 else min(rng.uniform(0.3, 1.6), 1),
            noise=log_uniform(rng, 0.3, 3),
            quality=int(rng.integers(65, 100)),
        )

    def photograph(self, rng: Generator, image: Array, severity: float) -> Array:
        """uint8, with blur, noise and compression."""
        size = image_size(image)
        if rng.random() < 0.2 * severity:
            streak = np.zeros((9, 9), np.float32)
            dx, dy = (int(step) for step in rng.integers(-3, 4, 2))
            cv2.line(streak, (4 - dx, 4 - dy), (4 + dx, 4 + dy), (1,))
            image = cv2.filter2D(image, -1, streak / streak.sum())
        elif rng.random() < 0.3 * severity:
            image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.3))
        image = resized(image, (int(size[0] / self.coarseness), int(size[1] / self.coarseness)))
        grain = rng.standard_normal(image.shape, np.float32) * self.noise * (1 + severity)
        image = cv2.pow(image.clip(0), self.gamma)
        # As a camera raises its gain in the dark.
        image = (255 * image + grain) * np.clip(_DARKEST / (image.mean() + 1e-3), 1, 6)
        pixels = blend(_grey(image), image, np.array(self.saturation)).clip(0, 255).round()
        options = [cv2.IMWRITE_JPEG_QUALITY, self.quality]
        jpeg = cv2.imencode(".jpg", pixels.astype(np.uint8), options)[1]
        return resized(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)), size)


def _grey(image: Array) -> Array:
    return cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY)[..., None]
