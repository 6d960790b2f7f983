"""Labelled pairs as training scenes, with the papers' crops, rotations and flips."""

import math
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.datasets import Sets, select_split
from terdnet_ros.frames import Array, image_size, resized, resized_mask
from terdnet_ros.images import read_rgb
from terdnet_ros.inputs.pairs import LabelledPair
from terdnet_ros.training.places import IGNORE
from terdnet_ros.training.recipe import Recipe
from terdnet_ros.training.scenes import Pair, Scene

_EPOCHS = 4  # A random stream.
_COUNTED = 400  # Pairs, for the share of changed pixels.


class _View(NamedTuple):
    pair: LabelledPair
    left: int | None = None  # Of a square window.
    turns: int = 0


def training_and_validation(sets: Sets, recipe: Recipe) -> tuple[list[LabelledPair], ...]:
    """Validation takes whole places out of the training split, and never a test pair."""
    if (
        recipe.fold is None
        and len({p.fold for own in sets.values() for p in own if p.split} - {None}) > 1
    ):
        raise InputError("One fold's training pairs are another's test pairs. Choose --fold.")
    training, validation = (
        [
            (f"{name}/{p.place}", p)
            for name, own in select_split(sets, s, recipe.fold).items()
            for p in own
        ]
        for s in ("train", "validation")
    )
    if not validation:
        places = sorted({place for place, _ in training}, key=lambda p: zlib.crc32(p.encode()))
        if len(places) < 2:
            raise InputError(
                f"Training needs pairs of two places outside the test split, not {len(places)}."
            )
        held = set(places[: min(math.ceil(recipe.validation_share * len(places)), len(places) - 1)])
        validation = [(place, pair) for place, pair in training if place in held]
        training = [(place, pair) for place, pair in training if place not in held]
    if not training:
        raise InputError("No pair belongs to the training split.")
    return [pair for _, pair in training], [pair for _, pair in validation]


class PairScenes:
    """Read from disk as they are needed. Each view comes twice: as it is, and mirrored."""

    def __init__(
        self, pairs: Sequence[LabelledPair], recipe: Recipe, size: tuple[int, int], *, augment: bool
    ) -> None:
        self._pairs, self._size, self._seed = pairs, size, recipe.seed
        self._flips = augment and recipe.flips
        self._views = [view for pair in pairs for view in _views_of(pair, recipe, augment)]
        self._order = lru_cache(2)(self._shuffled)
        self.epoch = len(self._views)

    def __len__(self) -> int:
        return 2 * len(self._views)

    def __getitem__(self, index: int) -> Scene:
        view = self._views[index // 2]
        t1 = read_rgb(view.pair.t1)
        t0, size = read_rgb(view.pair.t0), image_size(t1)
        if image_size(t0) != size:
            t0 = resized(t0, size)

        def shown(pixels: Array) -> Array:
            if view.left is not None:
                pixels = pixels[:, view.left : view.left + len(pixels)]
            pixels = np.rot90(pixels, view.turns)
            return np.ascontiguousarray(cv2.flip(pixels, 1) if index % 2 else pixels)

        front = np.zeros((2, *self._size[::-1]), np.uint8)
        for value, mask in ((1, view.pair.truth(size)), (IGNORE, view.pair.ignored(size))):
            if mask is not None:
                front[1, resized_mask(shown(mask.view(np.uint8)), self._size)] = value
        present = np.ones((2, 256), bool)
        present[0, 1] = False
        return Scene(np.stack([resized(shown(i), self._size) for i in (t0, t1)]), front, present)

    def draw(self, rng: Generator, step: int, count: int) -> list[Pair]:
        """Every view once in an epoch, with t0 and t1 in their given order."""
        places = (divmod(n, self.epoch) for n in range(step * count, (step + 1) * count))
        mirrored = rng.integers(1 + self._flips, size=count).tolist()
        return [
            (2 * self._order(e)[n] + m, 0, 1) for (e, n), m in zip(places, mirrored, strict=True)
        ]

    def samples(self) -> list[Pair]:
        return [(2 * index, 0, 1) for index in range(self.epoch)]

    def labels(self) -> Iterator[Array]:
        return (pair.truth(self._size) for pair in self._pairs[:: len(self._pairs) // _COUNTED + 1])

    def _shuffled(self, epoch: int) -> list[int]:
        return np.random.default_rng([self._seed, _EPOCHS, epoch]).permutation(self.epoch).tolist()


def _views_of(pair: LabelledPair, recipe: Recipe, augment: bool) -> list[_View]:
    if pair.is_augmented:
        return [_View(pair)]
    lefts: Sequence[int | None] = [None]
    if recipe.crop_step:
        width, height = image_size(pair.truth())
        lefts = range(0, max(width - height, 0) + 1, recipe.crop_step if augment else height)
    turns = range(4 if recipe.rotations and augment else 1)
    return [_View(pair, *variant) for variant in product(lefts, turns)]
