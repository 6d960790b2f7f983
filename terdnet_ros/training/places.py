"""Several visits to one place, in one view, before anything is added to them."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from numpy.random import Generator

from terdnet_ros.alignment.warp import Warp
from terdnet_ros.detection.composite import in_view_of
from terdnet_ros.frames import Array, resized, size_of

VISITS = 4  # Four encoder passes give twelve ordered pairs.
IGNORE = 255
Window = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class Visit:
    image: Array
    front: Array  # uint8: 0 for background, else the number of the thing in front, or IGNORE.

    @classmethod
    def whole(cls, image: Array) -> "Visit":
        return cls(image, np.zeros(image.shape[:2], np.uint8))

    def seen_from(self, keyframe: Array, warp: Warp) -> "Visit":
        """Warped as the detector warps a live image."""
        lookup = warp.to_live.resized(size_of(keyframe), size_of(self.image))
        front = np.where(lookup.visible, lookup.fetch(self.front, cv2.INTER_NEAREST), IGNORE)
        return Visit(in_view_of(keyframe, self.image, lookup), front.astype(np.uint8))


@dataclass(frozen=True, eq=False)
class Place:
    visits: list[Visit]
    elsewhere: Array  # Another place of the same kind.
    is_real: bool  # Whether the visits differ by their own light and parallax.
    # For the things that the visits already show, from number 1 on: one bool for each visit.
    present: list[Array] = field(default_factory=list)

    @classmethod
    def of_photo(cls, photo: Array, elsewhere: Array) -> "Place":
        return cls([Visit.whole(photo)] * VISITS, elsewhere, is_real=False)

    def cropped(self, rng: Generator, size: tuple[int, int]) -> "Place":
        """One window of every image, at about the scale the detector works at; float32."""
        own = np.array(size_of(self.visits[0].image))
        zoom = rng.uniform(0.55, 1) ** 0.7 * (own / size).min()
        shares = np.array(size) * max(zoom, min((own / size).min(), 1)) / own
        corner, mirror = (1 - shares) * rng.random(2), rng.choice([-1, 1])

        def window(image: Array) -> Array:
            (left, top), (right, bottom) = (
                np.rint(share * size_of(image)).astype(int) for share in (corner, corner + shares)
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
