"""Synthetic scenes: several visits to one place, any two of which make a labelled pair."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from terdnet_ros.frames import Array
from terdnet_ros.training.appearance import light, photograph, weather
from terdnet_ros.training.fields import displace, log_uniform, pixel_grid, polygon, smooth_noise
from terdnet_ros.training.material import Material, View
from terdnet_ros.training.things import Thing, furnish

VISITS = 4  # Four encoder passes give twelve ordered pairs.
IGNORE = 255
_REVISIT_SHARE = 0.3
_GREY_SHARE = 0.06


@dataclass(frozen=True, eq=False)
class Truth:
    front: Array  # uint8 (visit, H, W): 0 for background, else the thing in front, or IGNORE.
    present: Array  # bool (visit, 256): whether each of those numbers is there on that visit.

    def label(self, t0: int, t1: int) -> Array:
        """1 where either visit shows a thing that the other lacks, else 0 or IGNORE."""
        changed = ~self.present[t1][self.front[t0]] | ~self.present[t0][self.front[t1]]
        unknown = (self.front[t0] == IGNORE) | (self.front[t1] == IGNORE)
        return np.where(unknown, IGNORE, changed).astype(np.uint8)


def make_scene(rng: Generator, material: Material, size: tuple[int, int]) -> tuple[Array, Truth]:
    """uint8 RGB images (visit, H, W, 3) of the given (width, height), and their truth."""
    is_real = bool(material.revisits) and rng.random() < _REVISIT_SHARE
    views = material.revisit(rng, VISITS) if is_real else [View.whole(material.photo(rng))] * VISITS
    views = _crop(rng, views, size)
    things = furnish(rng, material, views[0].image, VISITS)
    # Real revisits bring their own parallax and light.
    severity = rng.choice([0.08, 0.5, 1.0], p=(0.25, 0.35, 0.4)) * (0.5 if is_real else 1)
    parallax = rng.choice([0.3, 3, 10], p=(0.35, 0.4, 0.25)) * (0.4 if is_real else 1)
    shrink = 1 if rng.random() < 0.55 else rng.uniform(1.1, 2.4)
    nearness, own_nearness = _nearness(rng, size[::-1]), rng.normal(0, 0.5, len(things))

    images: list[Array] = []
    fronts = []
    for visit, view in enumerate(views):
        shift = rng.normal(0, parallax, 2) * (1, 0.5)
        flow = _flow(rng, nearness, shift, parallax)
        image = displace(weather(rng, view.image, severity), flow)
        front = np.zeros(size[::-1], np.uint8)
        for number, (thing, near) in enumerate(zip(things, own_nearness, strict=True), start=1):
            if thing.present[visit]:
                x, y = thing.centre.astype(int)
                front[_paste(rng, image, thing, near * shift - flow[y, x]) > 0.5] = number
        image = photograph(rng, light(rng, image, severity), severity, shrink)
        if visit:
            # As in detection, what the warped image does not cover shows the other image.
            uncovered = (displace(view.covered, flow) < 128) | _border(rng, front.shape, parallax)
            image[uncovered], front[uncovered] = images[0][uncovered], IGNORE
        images.append(image)
        fronts.append(front)

    if rng.random() < _GREY_SHARE:
        images = [cv2.merge([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)] * 3) for image in images]
    present = np.ones((VISITS, 256), bool)
    for number, thing in enumerate(things, start=1):
        present[:, number] = thing.present
    return np.stack(images), Truth(np.stack(fronts), present)


def _crop(rng: Generator, views: list[View], size: tuple[int, int]) -> list[View]:
    """The same window of each view, at about the scale the detector works at; float32."""
    rows, columns = views[0].image.shape[:2]
    fit = min(columns / size[0], rows / size[1])
    width, height = (int(side) for side in np.array(size) * fit * rng.uniform(0.5, 1))
    left, top = rng.integers(columns - width + 1), rng.integers(rows - height + 1)
    mirror = rng.choice([-1, 1])

    def cut(image: Array) -> Array:
        window = image[top : top + height, left : left + width][:, ::mirror]
        return cv2.resize(window, size, interpolation=cv2.INTER_AREA)

    return [View(cut(view.image).astype(np.float32) / 255, cut(view.covered)) for view in views]


def _nearness(rng: Generator, shape: tuple[int, int]) -> Array:
    """A made-up inverse depth, relative to the plane that alignment removed."""
    steps = [polygon(rng, shape) * rng.normal(0, 0.5) for _ in range(2)]
    return 0.6 * smooth_noise(rng, shape, 170) + cv2.blur(np.sum(steps, axis=0), (25, 25))


def _flow(rng: Generator, nearness: Array, shift: Array, parallax: float) -> Array:
    """Pixel offsets from stepping sideways and forwards, and from imperfect alignment."""
    outwards = pixel_grid(nearness.shape) / nearness.shape[::-1] - 0.5
    motion = shift + outwards * rng.normal(0, 1.5 * parallax)
    residual = rng.normal(0, 0.35 * parallax, 2) + outwards @ rng.normal(0, 0.5 * parallax, (2, 2))
    return nearness[..., None] * motion + residual


def _paste(rng: Generator, image: Array, thing: Thing, offset: Array) -> Array:
    """Draw a thing, and perhaps its shadow, which is not change. Returns its opacity."""
    drawn = thing.drawn(image.shape, offset)
    alpha = drawn[..., 3]
    if thing.casts_shadow:
        foot = thing.centre[1] + offset[1] + thing.sprite.shape[0] / 2
        lean, squash = rng.normal(0, 0.7), rng.uniform(-0.4, 0.8)
        flatten = np.array([[1, lean, -lean * foot], [0, squash, (1 - squash) * foot]])
        shadow = cv2.warpAffine(alpha, flatten, alpha.shape[::-1])
        shadow = cv2.GaussianBlur(shadow, (0, 0), log_uniform(rng, 1, 6))
        image *= 1 - rng.uniform(0.2, 0.6) * shadow[..., None]
    image += (drawn[..., :3] - image) * alpha[..., None]
    return alpha


def _border(rng: Generator, shape: tuple[int, ...], parallax: float) -> Array:
    """Sometimes a strip along one side, as a turned camera leaves uncovered."""
    if parallax < 1 or rng.random() > 0.25:
        return np.zeros(shape, bool)
    angle = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.1)
    along = (pixel_grid(shape) / shape[::-1] - 0.5) @ (np.cos(angle), np.sin(angle))
    return along > rng.uniform(0.3, 0.48)
