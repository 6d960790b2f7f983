"""The things that come and go in a synthetic scene."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from terdnet_ros.frames import Array, size_of
from terdnet_ros.simulation.fields import log_uniform
from terdnet_ros.training.places import VISITS, Place
from terdnet_ros.training.sprites import cutout, graft, heap, patch

_MIN_CONTRAST = 0.04
Pictures = Callable[[Generator], Array]


@dataclass(frozen=True)
class Props:
    """Each gives a random uint8 picture."""

    photo: Pictures
    cutout: Pictures | None = None  # RGBA.
    leaves: Pictures | None = None


@dataclass(frozen=True, eq=False)
class Thing:
    sprite: Array  # float32 RGBA from 0 to 1.
    centre: Array  # x, y.
    present: Array  # One bool for each visit.
    casts_shadow: bool = False
    is_background: bool = False  # Then it has no parallax of its own.

    def drawn(self, shape: tuple[int, ...], offset: Array) -> Array:
        """The sprite on a clear canvas."""
        corner = self.centre + offset - np.array(size_of(self.sprite)) / 2
        # Whole pixels, or each move would blur it in a way of its own.
        move = np.column_stack([np.eye(2), corner.round()])
        return cv2.warpAffine(self.sprite, move, shape[1::-1], flags=cv2.INTER_NEAREST)


def furnish(rng: Generator, place: Place, props: Props) -> list[Thing]:
    """Things for a cropped place, back to front.

    Some are there on every visit, so that a pasted edge is no sign of change.
    """
    scene = place.visits[0].image
    middle, side = np.array(size_of(scene)) / 2, min(scene.shape[:2])
    # A place that has its own changes needs fewer, and some places stay almost as they were.
    plenty = 0.3 if place.present or rng.random() < 0.2 else 1
    things = [
        Thing(graft(rng, scene, place.elsewhere), middle, _presence(rng, 0.15), is_background=True)
        for _ in range(rng.poisson(1.0 * plenty))
    ]

    def sprite(size: float) -> Array:
        is_heap = size > 0.12 * side and rng.random() < 0.25
        return heap(rng, single, 1.4 * size) if is_heap else single(size)

    def single(size: float) -> Array:
        if props.cutout and rng.random() < 0.68:
            return cutout(rng, props.cutout(rng), size)
        return patch(rng, props.photo(rng), size)

    sizes = [side * log_uniform(rng, 0.05, 1.1) for _ in range(1 + rng.poisson(6 * plenty))]
    sizes += [side * log_uniform(rng, 0.04, 0.12) for _ in range(rng.poisson(2.5 * plenty))]
    for size in sorted(sizes, key=lambda size: -size * rng.uniform(0.5, 1)):
        centre = rng.random(2) * 2 * middle
        thing = Thing(sprite(size), centre, _presence(rng, staying=0.3), rng.random() < 0.4)
        group, fate = [thing], 1 if thing.present.all() else rng.random()
        if fate < 0.12:  # Moved.
            step = (
                size * rng.uniform(0.7, 2) * rng.choice([-1, 1]) * np.array([1, rng.normal() / 4])
            )
            centre = np.clip(centre + step, 0, 2 * middle - 1)
            group.append(replace(thing, centre=centre, present=~thing.present))
        elif fate < 0.27:  # Swapped for another.
            group.append(replace(thing, sprite=sprite(size), present=~thing.present))
        pull = rng.uniform(0.3, 1) if rng.random() < 0.75 else 0
        things += [_harmonised(rng, each, scene, pull) for each in group]
    return [thing for thing in things if _is_visible(thing, scene)]


def _presence(rng: Generator, staying: float) -> Array:
    count = VISITS if rng.random() < staying else rng.choice([1, 1, 2, 2, VISITS - 1])
    return rng.permutation(np.arange(VISITS) < count)


def _harmonised(rng: Generator, thing: Thing, scene: Array, pull: float) -> Thing:
    """Shift a thing towards the colours around it, so that colour alone does not give it away."""
    colours, alpha = thing.sprite[..., :3], thing.sprite[..., 3:]
    own = (colours * alpha).sum(axis=(0, 1)) / (alpha.sum() + 1e-6)
    (x, y), reach = thing.centre.astype(int), max(thing.sprite.shape[:2])
    around = scene[max(y - reach, 0) : y + reach, max(x - reach, 0) : x + reach].mean(axis=(0, 1))
    colours = colours * ((around + 0.05) / (own + 0.05)) ** pull * rng.uniform(0.6, 1.25)
    sprite = np.dstack([np.clip(colours, 0, 1), alpha]).astype(np.float32)
    sprite[..., 3] = cv2.GaussianBlur(sprite[..., 3], (0, 0), rng.uniform(0.3, 0.8))
    return replace(thing, sprite=sprite)


def _is_visible(thing: Thing, scene: Array) -> bool:
    """A white patch on a white wall would teach the network to guess."""
    drawn = thing.drawn(scene.shape, np.zeros(2))
    inside = drawn[..., 3] > 0.5
    if not inside.any():
        return False
    needed = max(_MIN_CONTRAST, 1 / np.sqrt(inside.sum()))  # A speck must stand out more.
    return bool(np.abs(drawn[inside][:, :3] - scene[inside]).mean() > needed)
