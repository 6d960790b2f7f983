"""A place on several visits, and the things that come and go in it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from terdnet_ros.frames import Array, image_size, resized
from terdnet_ros.geometry.warp import Warp, warp_onto
from terdnet_ros.simulation.fields import log_uniform
from terdnet_ros.training import sprites

VISITS = 4  # Four encoder passes give twelve ordered pairs.
IGNORE = 255
Window = tuple[slice, slice]

_MIN_CONTRAST = 0.04
_FROM_NOTHING = (sprites.panel, sprites.cable, sprites.writing, sprites.stain)
Pictures = Callable[[Generator], Array]


@dataclass(frozen=True, eq=False)
class Visit:
    image: Array
    front: Array  # uint8: 0 for background, else the number of the thing in front, or IGNORE.

    @classmethod
    def whole(cls, image: Array) -> "Visit":
        return cls(image, np.zeros(image.shape[:2], np.uint8))

    def seen_from(self, keyframe: Array, warp: Warp) -> "Visit":
        """Warped as the detector warps a live image."""
        lookup = warp.to_live.resized(image_size(keyframe), image_size(self.image))
        front = np.where(lookup.visible, lookup.remap(self.front, cv2.INTER_NEAREST), IGNORE)
        return Visit(warp_onto(keyframe, self.image, lookup), front.astype(np.uint8))


@dataclass(frozen=True, eq=False)
class Place:
    visits: list[Visit]
    elsewhere: Array  # Another place of the same kind.
    is_real: bool  # Whether the visits differ by their own light and parallax.
    # For the things that the visits already show, from number 1 on: one bool for each visit.
    present: list[Array] = field(default_factory=list)

    @classmethod
    def from_photo(cls, photo: Array, elsewhere: Array) -> "Place":
        return cls([Visit.whole(photo)] * VISITS, elsewhere, is_real=False)

    def cropped(self, rng: Generator, size: tuple[int, int]) -> "Place":
        """One window of every image, at about the scale the detector works at; float32."""
        own = np.array(image_size(self.visits[0].image))
        zoom = rng.uniform(0.55, 1) ** 0.7 * (own / size).min()
        shares = np.array(size) * max(zoom, min((own / size).min(), 1)) / own
        corner, mirror = (1 - shares) * rng.random(2), rng.choice([-1, 1])

        def window(image: Array) -> Array:
            (left, top), (right, bottom) = (
                np.rint(share * image_size(image)).astype(int)
                for share in (corner, corner + shares)
            )
            return image[top:bottom, left:right][:, ::mirror]

        def colours(image: Array) -> Array:
            return resized(window(image), size).astype(np.float32) / 255

        visits = [
            Visit(
                colours(visit.image),
                cv2.resize(window(visit.front), size, interpolation=cv2.INTER_NEAREST_EXACT),
            )
            for visit in self.visits
        ]
        return replace(self, visits=visits, elsewhere=colours(self.elsewhere))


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

    @classmethod
    def in_place(cls, layer: Array, present: Array) -> "Thing":
        """From RGBA as large as the scene."""
        x, y, *size = cv2.boundingRect((layer[..., 3] > 0.01).view(np.uint8))
        width, height = np.maximum(size, 1)
        centre = np.array([x + width / 2, y + height / 2])
        return cls(layer[y : y + height, x : x + width], centre, present, is_background=True)

    def drawn(self, shape: tuple[int, ...], offset: Array, margin: int = 0) -> tuple[Window, Array]:
        """A window of the scene, which is never empty, and the sprite in it on a clear canvas."""
        size, whole = np.array(image_size(self.sprite)), np.array(shape[1::-1])
        # Whole pixels, or each move would blur it in a way of its own.
        corner = np.rint(self.centre + offset - size / 2).astype(int)
        low = (corner - margin).clip(0, whole - 1)
        high = (corner + size + margin).clip(low + 1, whole)
        move = np.column_stack([np.eye(2), corner - low])
        canvas = cv2.warpAffine(self.sprite, move, (high - low).tolist(), flags=cv2.INTER_NEAREST)
        return np.s_[low[1] : high[1], low[0] : high[0]], canvas

    def from_aside(self, rng: Generator, turn: float) -> "Thing":
        """Foreshortened and sheared by about this share of its size."""
        size = np.array(image_size(self.sprite))
        bend = np.eye(2) + rng.normal(0, turn, (2, 2)) * [[1, 0.4], [0.6, 0.4]]
        grown = np.ceil(np.abs(bend) @ size)
        move = np.column_stack([bend, (grown - 1) / 2 - bend @ (size - 1) / 2])
        flags: dict[str, Any] = {"flags": cv2.INTER_CUBIC, "borderMode": cv2.BORDER_REPLICATE}
        sprite = cv2.warpAffine(self.sprite, move, grown.astype(int).tolist(), **flags)
        sprite[..., 3] = cv2.warpAffine(self.sprite[..., 3], move, image_size(sprite))
        return replace(self, sprite=sprite.clip(0, 1))


def furnish(rng: Generator, place: Place, props: Props, parallax: float = 0) -> list[Thing]:
    """Things for a cropped place, back to front. One that moves goes well beyond the parallax.

    Some are there on every visit, so that a pasted edge is no sign of change.
    """
    scene = place.visits[0].image
    whole, side = np.array(image_size(scene)), min(scene.shape[:2])
    # A place that has its own changes needs fewer, and some places stay almost as they were.
    plenty = 0.3 if place.present or rng.random() < 0.2 else 1
    layers = (
        [sprites.graft(rng, scene, place.elsewhere) for _ in range(rng.poisson(0.9 * plenty))]
        + [sprites.erasure(rng, scene) for _ in range(rng.poisson(1.2 * plenty))]
        + [sprites.paint(rng, scene) for _ in range(rng.poisson(0.2 * plenty))]
        + [sprites.puddle(rng, scene) for _ in range(rng.poisson(0.12 * plenty))]
    )
    things = [Thing.in_place(layer, _presence(rng, 0.2)) for layer in layers]

    def sprite(size: float) -> Array:
        kind = rng.random()
        if kind < 0.15:
            return _FROM_NOTHING[rng.integers(len(_FROM_NOTHING))](rng, max(size, 0.05 * side))
        is_heap = size > 0.12 * side and kind < 0.33
        return sprites.heap(rng, single, 1.4 * size) if is_heap else single(size)

    def single(size: float) -> Array:
        if props.cutout and rng.random() < 0.68:
            return sprites.cutout(rng, props.cutout(rng), size)
        return sprites.patch(rng, props.photo(rng), size)

    sizes = [side * log_uniform(rng, 0.05, 1.1) for _ in range(1 + rng.poisson(5.5 * plenty))]
    sizes += [max(side * log_uniform(rng, 0.018, 0.1), 6) for _ in range(rng.poisson(5 * plenty))]
    horizon = rng.uniform(0.3, 0.8)
    for size in sorted(sizes, key=lambda size: -size * rng.uniform(0.5, 1)):
        centre = rng.random(2) * whole
        if size < 0.1 * side and rng.random() < 0.4:  # Far things stand among the far clutter.
            centre[1] = np.clip(rng.normal(horizon, 0.03), 0, 0.99) * whole[1]
        thing = Thing(sprite(size), centre, _presence(rng, staying=0.35), rng.random() < 0.4)
        pull = rng.uniform(0.3, 1) if rng.random() < 0.75 else 0
        thing = _harmonised(rng, thing, scene, pull)
        things.append(thing)
        fate, other = (
            1 if thing.present.all() else rng.random(),
            replace(thing, present=~thing.present),
        )
        if fate < 0.2:  # Moved.
            width = thing.sprite.shape[1]
            step = (width * log_uniform(rng, 0.6, 3) + 3 * parallax) * rng.choice([-1, 1])
            moved = centre + step * np.array([1, rng.normal() / 4])
            things.append(replace(other, centre=moved))
        elif fate < 0.36:  # Swapped for another.
            things.append(_harmonised(rng, replace(other, sprite=sprite(size)), scene, pull))
        elif fate < 0.42:  # Swapped for its like in another colour.
            things.append(replace(other, sprite=sprites.recoloured(rng, thing.sprite)))
    return [thing for thing in things if _is_visible(thing, scene)]


def _presence(rng: Generator, staying: float) -> Array:
    count = VISITS if rng.random() < staying else rng.choice([1, 1, 2, 2, VISITS - 1])
    return rng.permutation(np.arange(VISITS) < count)


def _harmonised(rng: Generator, thing: Thing, scene: Array, pull: float) -> Thing:
    """Shift a thing towards the colours around it, so that colour alone does not give it away."""
    colours, alpha = thing.sprite[..., :3], thing.sprite[..., 3:]
    own = np.array(cv2.mean(thing.sprite, (alpha > 0.3).view(np.uint8))[:3])
    (x, y), reach = thing.centre.astype(int), max(thing.sprite.shape[:2])
    window = scene[max(y - reach, 0) : y + reach, max(x - reach, 0) : x + reach]
    around = np.array(cv2.mean(window)[:3])
    colours = colours * np.float32(
        ((around + 0.05) / (own + 0.05)) ** pull * rng.uniform(0.6, 1.25)
    )
    sprite = np.dstack([np.clip(colours, 0, 1), alpha]).astype(np.float32)
    sprite[..., 3] = cv2.GaussianBlur(sprite[..., 3], (0, 0), rng.uniform(0.3, 0.8))
    return replace(thing, sprite=sprite)


def _is_visible(thing: Thing, scene: Array) -> bool:
    """A white patch on a white wall would teach the network to guess."""
    window, drawn = thing.drawn(scene.shape, np.zeros(2))
    inside = drawn[..., 3] > 0.5
    if not inside.any():
        return False
    needed = max(_MIN_CONTRAST, 1 / np.sqrt(inside.sum()))  # A speck must stand out more.
    return bool(np.abs(drawn[inside][:, :3] - scene[window][inside]).mean() > needed)
