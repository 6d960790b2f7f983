"""Synthetic scenes: several visits to one place, any two of which make a labelled pair."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from terdnet_ros.frames import Array, image_size
from terdnet_ros.geometry.warp import with_stand_in
from terdnet_ros.simulation.fields import (
    blend,
    displace,
    log_uniform,
    pixel_grid,
    polygon,
    smooth_noise,
)
from terdnet_ros.training.appearance import Grove, Sensor, light, weather, with_small_shadows
from terdnet_ros.training.places import IGNORE, VISITS, Place, Props, Thing, Window, furnish

# Pairs of severity and of parallax, from a parked camera to another line in bad weather.
_CONDITIONS = {
    (0.0, 0.0): 0.07,
    (0.1, 0.0): 0.08,
    (0.2, 12.0): 0.05,
    (0.15, 2.0): 0.07,
    (0.15, 6.0): 0.05,
    (0.3, 0.0): 0.03,
    (0.6, 0.3): 0.1,
    (0.6, 3.0): 0.13,
    (0.6, 7.0): 0.08,
    (0.8, 1.2): 0.05,
    (1.0, 0.3): 0.07,
    (1.0, 3.0): 0.12,
    (1.0, 7.0): 0.07,
    (1.0, 1.2): 0.03,
}
_PARALLAX_UNIT = 1 / 192  # Of the shorter side.
_TURNED_SHARE = 0.25  # A turned camera leaves a strip of the keyframe uncovered.
_MARGIN_SHARE = 0.1  # Undistorting or stabilising an image leaves black margins.
_COUNTED = 400  # Scenes, for the share of changed pixels.
_BLACK = IGNORE - 1
# Changed, black and ignored are the bits 1, 2 and 4. The highest decides.
_LABEL_OF_BITS = np.array([0, 1, 0, 0] + [IGNORE] * 252, np.uint8)


class Scene(NamedTuple):
    images: Array  # uint8 RGB (visit, H, W, 3).
    front: Array  # uint8 (visit, H, W): 0 for background, else the thing in front, or IGNORE.
    present: Array  # bool (visit, 256): whether each of those numbers is there on that visit.

    def label(self, t0: int, t1: int) -> Array:
        """1 where either visit shows a thing that the other lacks, else 0 or IGNORE."""
        bits = []
        for own, other in ((t0, t1), (t1, t0)):
            table = (~self.present[other]).astype(np.uint8)
            table[[_BLACK, IGNORE]] = 2, 4
            bits.append(cv2.LUT(self.front[own], table))
        return cv2.LUT(bits[0] | bits[1], _LABEL_OF_BITS)

    def within(self, window: Window, visits: list[int]) -> "Scene":
        part = visits, *window
        return Scene(self.images[part], self.front[part], self.present[visits])


Pair = tuple[int, int, int]  # The scene, and the visits that serve as t0 and t1.


class MadeUpScenes(Sequence[Scene]):
    def draw(self, rng: Generator, step: int, count: int) -> list[Pair]:
        """Either visit may be the earlier one."""
        return [
            (index, *rng.permutation(len(self[index].images))[:2].tolist())
            for index in rng.integers(len(self), size=count).tolist()
        ]

    def samples(self) -> list[Pair]:
        return [(i, n, n + 1) for i, s in enumerate(self) for n in range(0, len(s.images) - 1, 2)]

    def labels(self) -> Iterator[Array]:
        scenes = islice(self, _COUNTED)
        return (s.label(*pair) for s in scenes for pair in combinations(range(len(s.images)), 2))


class SceneList(list[Scene], MadeUpScenes):
    """In memory."""


def make_scene(rng: Generator, place: Place, size: tuple[int, int], props: Props) -> Scene:
    """Furnish a place, and show it in other light and from aside, at a (width, height)."""
    place = place.cropped(rng, size)
    severity, parallax = list(_CONDITIONS)[rng.choice(len(_CONDITIONS), p=[*_CONDITIONS.values()])]
    unit = _PARALLAX_UNIT * min(size)
    things = furnish(rng, place, props, unit * max(parallax, 3 * place.is_real))
    has_seasons = severity > 0.5 and not place.present
    grove = Grove.random(rng, place.visits[0].image, props.leaves) if has_seasons else None
    if grove:
        visits = [replace(visit, image=grove.grown(rng, visit.image)) for visit in place.visits]
        place = replace(place, visits=visits)
    if place.is_real:
        severity, parallax = 0.5 * severity, 0.4 * parallax
    sensor = Sensor.random(rng)
    inverse_depth, own_inverse_depth = (
        _inverse_depth(rng, size[::-1]),
        rng.normal(0, 0.7, len(things)),
    )
    numbers = range(len(place.present) + 1, _BLACK)

    images: list[Array] = []
    fronts = []
    for index, visit in enumerate(place.visits):
        shift = rng.normal(0, unit * parallax, 2) * (1, 0.5)
        flow = _flow(rng, inverse_depth, shift, unit * parallax)
        image, front = weather(rng, visit.image, severity).copy(), visit.front.copy()
        for number, thing, near in zip(numbers, things, own_inverse_depth, strict=False):
            if thing.present[index]:
                if parallax > 1 and not thing.is_background:
                    thing = thing.from_aside(rng, 0.012 * parallax)
                paste(rng, image, front, number, thing, near * shift * (not thing.is_background))
        front[visit.front == IGNORE] = IGNORE
        image, front = displace(image, flow), displace(front, flow, cv2.INTER_NEAREST)
        image = light(rng, image, severity)
        if parallax and rng.random() < _MARGIN_SHARE:
            margin = _strip(rng, front.shape, 0.32) | _strip(rng, front.shape, 0.46)
            image[margin], front[margin] = 0, np.where(front[margin] == IGNORE, IGNORE, _BLACK)
        image = with_small_shadows(rng, sensor.photograph(rng, image, severity))
        if index:
            if parallax > 1 and rng.random() < _TURNED_SHARE:
                front[_strip(rng, front.shape, 0.3)] = IGNORE
            image = with_stand_in(images[0], image, front != IGNORE)
        images.append(image)
        fronts.append(front)

    present = np.ones((VISITS, 256), bool)
    for number, there in enumerate([*place.present, *(thing.present for thing in things)], start=1):
        present[:, number] = there
    return Scene(np.stack(images), np.stack(fronts), present)


def _inverse_depth(rng: Generator, shape: tuple[int, int]) -> Array:
    """A made-up inverse depth, relative to the plane that alignment removed."""
    steps = [polygon(rng, shape) * rng.normal(0, 0.5) for _ in range(2)]
    return 0.6 * smooth_noise(rng, shape, 0.8 * min(shape)) + cv2.blur(
        np.sum(steps, axis=0), (25, 25)
    )


def _flow(rng: Generator, inverse_depth: Array, shift: Array, parallax: float) -> Array:
    """Pixel offsets from stepping sideways and forwards, and from imperfect alignment."""
    outwards = (
        pixel_grid(inverse_depth.shape) / np.array(inverse_depth.shape[::-1], np.float32) - 0.5
    )
    motion = np.column_stack([np.eye(2) * rng.normal(0, 1.5 * parallax), shift])
    residual = rng.normal(0, parallax * np.array([0.5, 0.5, 0.35]), (2, 3))
    return inverse_depth[..., None] * cv2.transform(outwards, motion) + cv2.transform(
        outwards, residual
    )


def paste(
    rng: Generator, image: Array, front: Array, number: int, thing: Thing, offset: Array
) -> None:
    """Draw a thing, and perhaps its shadow, which is not change. `front` gets its number."""
    window, drawn = thing.drawn(image.shape, offset, thing.casts_shadow * (len(thing.sprite) + 12))
    alpha, under = drawn[..., 3], image[window]
    if thing.casts_shadow:
        foot = thing.centre[1] + offset[1] + len(thing.sprite) / 2 - window[0].start
        lean, squash = np.clip(rng.normal(0, 0.7), -1, 1), rng.uniform(-0.4, 0.8)
        flatten = np.array([[1, lean, -lean * foot], [0, squash, (1 - squash) * foot]])
        shadow = cv2.warpAffine(alpha, flatten, image_size(alpha))
        shadow = cv2.GaussianBlur(shadow, (0, 0), log_uniform(rng, 0.6, 6))
        under *= 1 - rng.uniform(0.2, 0.7) * shadow[..., None]
    under[:] = blend(under, drawn[..., :3], alpha[..., None])
    front[window][alpha > 0.5] = number


def _strip(rng: Generator, shape: tuple[int, ...], nearest: float) -> Array:
    """Along one side, at least `nearest` of the image from its centre."""
    angle = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.06)
    along = (pixel_grid(shape) / shape[::-1] - 0.5) @ (np.cos(angle), np.sin(angle))
    return along > 0.495 - (0.495 - nearest) * rng.random() ** 2
