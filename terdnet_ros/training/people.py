"""Teaching a model to know people, by logistic regression on its encoder's tokens."""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain

import cv2
import numpy as np
from numpy.random import Generator
from scipy.optimize import minimize
from scipy.special import expit

from terdnet_ros.errors import InputError
from terdnet_ros.frames import Array, image_size, resized
from terdnet_ros.images import find_images
from terdnet_ros.simulation.fields import blend, log_uniform
from terdnet_ros.simulation.plan import RoutePlan
from terdnet_ros.training import sprites
from terdnet_ros.training.material import Material, pick, read_cutout
from terdnet_ros.training.places import Thing
from terdnet_ros.training.recipe import Recipe

_STREAM, _VIEWS_OF_A_SITE, _DECAY = 5, 12, 3e-3
_BACKGROUND_WEIGHT = 0.15  # Photos have people of their own, who are not marked.
Picture = tuple[Array, Array, Array]  # uint8 RGB, and how far people and other things cover it.


def fit_people(
    tokens: Callable[[Array], Array], material: Material, recipe: Recipe, size: tuple[int, int]
) -> tuple[float, ...]:
    """`tokens` gives (rows, columns, channels) for an image of that size."""
    rng, rendered = (
        np.random.default_rng([recipe.seed, _STREAM]),
        round(recipe.people * recipe.rendered_share),
    )
    features, labels, weights = [], [], []
    for image, *covers in chain(
        _pasted(rng, material, size, recipe.people - rendered), _rendered(rng, size, rendered)
    ):
        own = tokens(image).astype(np.float32)
        person, thing = (resized(cover, image_size(own)).ravel() for cover in covers)
        features.append(np.column_stack([own.reshape(len(person), -1), np.ones_like(person)]))
        labels.append(person > 0.4)
        weights.append(
            np.where(person > 0.4, 1, (person < 0.05) * np.maximum(thing, _BACKGROUND_WEIGHT))
        )
    x, y, weight = map(np.concatenate, (features, labels, weights))
    weight = (weight / weight.sum()).astype(np.float32)

    def loss(w: Array) -> tuple[float, Array]:
        logits = x @ w.astype(np.float32)
        value = (
            weight @ np.logaddexp(0, np.where(y, -logits, logits)) + _DECAY * w[:-1] @ w[:-1] / 2
        )
        return float(value), (weight * (expit(logits) - y)) @ x + _DECAY * np.append(w[:-1], 0)

    found = minimize(
        loss, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B", options={"maxiter": 150}
    )
    return tuple(found.x.round(4).tolist())


def _pasted(
    rng: Generator, material: Material, size: tuple[int, int], count: int
) -> Iterator[Picture]:
    paths = find_images(material.root / "objects", "**/*", unsupported=False)
    people, others = (
        [p for p in paths if p.name.startswith("person") is wanted] for wanted in (True, False)
    )
    if not (people and others):
        raise InputError(
            f"`people` needs cut-outs named person* in {material.root / 'objects'}, and others."
        )
    for _ in range(count):
        image: Array = resized(material.photo(rng), size) / np.float32(255)
        covers = np.zeros((2, *size[::-1]), np.float32)
        for is_person in rng.random(7) < 0.3:
            side = size[1] * log_uniform(rng, 0.15, 0.9 if is_person else 0.6)
            sprite = sprites.cutout(
                rng, read_cutout(pick(rng, people if is_person else others)), side
            )
            window, drawn = Thing(sprite, rng.random(2) * size, np.empty(0)).drawn(
                image.shape, np.zeros(2)
            )
            image[window] = blend(image[window], drawn[..., :3], drawn[..., 3:])
            covers[:, window[0], window[1]] *= 1 - drawn[..., 3]
            covers[int(not is_person)][window] += drawn[..., 3]
        image = cv2.GaussianBlur(image, (0, 0), log_uniform(rng, 0.3, 1.5)) * log_uniform(
            rng, 0.4, 1.2
        )
        yield (255 * image.clip(0, 1)).astype(np.uint8), covers[0], covers[1]


def _rendered(rng: Generator, size: tuple[int, int], count: int) -> Iterator[Picture]:
    for first in range(0, count, _VIEWS_OF_A_SITE):
        from terdnet_ros.simulation.route import Route  # It needs MuJoCo.

        lighting = pick(rng, ["day", "evening", "night"])
        plan = RoutePlan.model_validate(
            {
                "seed": int(rng.integers(2**31)),
                "split": "train",
                "passers_by": 8,
                "added": 4,
                "lighting": lighting,
            }
        )
        with closing(Route(plan)) as route:
            for index in rng.integers(
                2 * route.frames_per_lap, size=min(_VIEWS_OF_A_SITE, count - first)
            ):
                shot = route.shot(int(index))
                yield (
                    resized(shot.frame.image, size),
                    shot.people / np.float32(255),
                    shot.changed / np.float32(255),
                )
