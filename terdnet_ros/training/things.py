"""The things that come and go in a synthetic scene."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from terdnet_ros.frames import Array
from terdnet_ros.training.fields import log_uniform, polygon, ragged_noise
from terdnet_ros.training.material import Material

_MIN_CONTRAST = 0.05


@dataclass(frozen=True, eq=False)
class Thing:
    sprite: Array  # float32 RGBA from 0 to 1.
    centre: Array  # x, y.
    present: Array  # One bool for each visit.
    casts_shadow: bool

    def drawn(self, shape: tuple[int, ...], offset: Array) -> Array:
        """The sprite on a clear canvas."""
        corner = self.centre + offset - np.array(self.sprite.shape[1::-1]) / 2
        return cv2.warpAffine(self.sprite, np.column_stack([np.eye(2), corner]), shape[1::-1])


def furnish(rng: Generator, material: Material, background: Array, visits: int) -> list[Thing]:
    """Things for a scene, back to front.

    Some are there on every visit, so that a pasted edge is no sign of change.
    """
    side = min(background.shape[:2])
    things = []
    large = int(rng.choice(3, p=(0.4, 0.38, 0.22)))

    def make(is_large: bool, size: float) -> Array:
        if material.objects and not is_large and rng.random() < 0.68:
            return _cutout(rng, material, size)
        # A piece of the scene itself has its colours, so only its structure gives it away.
        own = rng.random() < 0.25
        return _patch(rng, background[:, ::-1] if own else _unit(material.photo(rng)), size)

    for index in range(large + int(rng.integers(3, 10))):
        size = side * (rng.uniform(0.55, 1.9) if index < large else log_uniform(rng, 0.09, 0.9))
        sprite = make(index < large, size)
        stays = rng.random() < 0.3
        present = np.arange(visits) < (visits if stays else rng.choice([1, 1, 2, visits - 1]))
        thing = Thing(
            sprite, _place(rng, background), rng.permutation(present), rng.random() < 0.35
        )
        things.append(thing)
        fate = 1 if stays else rng.random()
        if fate < 0.12:  # Moved.
            things.append(replace(thing, centre=_place(rng, background), present=~thing.present))
        elif fate < 0.27:  # Swapped for another.
            other = make(index < large, size)
            things.append(replace(thing, sprite=other, present=~thing.present))
    matched = (_match_colours(rng, thing, background) for thing in things)
    return [thing for thing in matched if _is_visible(thing, background)]


def _place(rng: Generator, background: Array) -> Array:
    return rng.random(2) * background.shape[1::-1]


def _unit(image: Array) -> Array:
    return image.astype(np.float32) / 255


def _cutout(rng: Generator, material: Material, size: float) -> Array:
    sprite = _unit(material.cutout(rng)[:, :: rng.choice([-1, 1])])
    scale = size / max(sprite.shape[:2]) * np.array([rng.uniform(0.85, 1.15), 1])
    width, height = np.maximum(scale * sprite.shape[1::-1], 4).astype(int)
    method = cv2.INTER_AREA if scale[1] < 1 else cv2.INTER_LINEAR
    return cv2.resize(sprite, (width, height), interpolation=method)


def _patch(rng: Generator, photo: Array, size: float) -> Array:
    """A piece of a photo: a sign, a pole, a heap, a wall."""
    aspect = log_uniform(rng, 0.35, 1) if rng.random() < 0.88 else rng.uniform(0.06, 0.15)
    rows, columns = rng.permutation([max(int(size), 8), max(int(size * aspect), 6)])
    scale = max(log_uniform(rng, 0.4, 1.3), rows / photo.shape[0], columns / photo.shape[1]) + 0.01
    photo = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    top, left = (
        rng.integers(max(spare, 1)) for spare in photo.shape[:2] - np.array([rows, columns])
    )
    colours = cv2.resize(photo[top : top + rows, left : left + columns], (columns, rows))
    alpha = polygon(rng, (rows, columns))
    if aspect > 0.3 and rng.random() < 0.4:
        cell = min(rows, columns) / 6
        body = cv2.blur(alpha, (int(cell) + 1,) * 2)
        alpha = np.clip((body * (1 + 0.3 * ragged_noise(rng, alpha.shape, cell)) - 0.5) * 20, 0, 1)
    return np.dstack([colours, alpha])


def _match_colours(rng: Generator, thing: Thing, background: Array) -> Thing:
    """Shift a thing towards the scene's colours, so that colour alone does not give it away."""
    colours, alpha = thing.sprite[..., :3], thing.sprite[..., 3:]
    own = (colours * alpha).sum(axis=(0, 1)) / (alpha.sum() + 1e-6)
    scene = background[::4, ::4].mean(axis=(0, 1))
    pull = rng.uniform(0.2, 1) if rng.random() < 0.65 else 0
    colours = colours * ((scene + 0.05) / (own + 0.05)) ** pull * rng.uniform(0.7, 1.15)
    sprite = np.dstack([np.clip(colours, 0, 1), alpha]).astype(np.float32)
    sprite[..., 3] = cv2.GaussianBlur(sprite[..., 3], (0, 0), rng.uniform(0.3, 0.9))
    return replace(thing, sprite=sprite)


def _is_visible(thing: Thing, background: Array) -> bool:
    """A white patch on a white wall would teach the network to guess."""
    drawn = thing.drawn(background.shape, np.zeros(2))
    inside = drawn[..., 3] > 0.5
    if not inside.any():
        return False
    return bool(np.abs(drawn[inside][:, :3] - background[inside]).mean() > _MIN_CONTRAST)
