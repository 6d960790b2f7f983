"""Trees and bushes, which look different on every visit and are no change."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from terdnet_ros.frames import Array, resized, size_of
from terdnet_ros.simulation.fields import (
    Shape,
    blend,
    displace,
    log_uniform,
    ragged_noise,
    smooth_noise,
)

_LEAF_COLOURS = [(0.25, 0.4, 0.15), (0.15, 0.25, 0.13), (0.45, 0.55, 0.2), (0.6, 0.42, 0.15)]
_PLANTED_SHARE = 0.25
_TWIGS = 5  # Levels of branching.


def foliage_of(image: Array) -> Array:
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
        cover = np.clip(2 * cv2.blur(foliage_of(scene) * is_rough, (13, 13)) - 0.4, 0, 1)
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
            width, height = (np.array(size_of(photo)) * rng.uniform(0.3, 0.7)).astype(int)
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
