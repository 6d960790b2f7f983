"""One image at the small size at which geometry is worked out. A keyframe's is computed once."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from terdnet_ros.frames import Array, Camera, Frame, halve, image_size, resized
from terdnet_ros.geometry.camera import Lens

_NOISE = 0.06  # The gradient of sensor noise, in intensity.

# Every size in this package is in pixels of an image this large, whatever the camera or model.
_PIXELS = 128 * 96
_MIN_KNOWN_DEPTH = 0.2
_NEAREST = 0.1  # Metres.


def fill_smoothly(values: Array, known: Array) -> Array:
    """Each unknown value becomes a mean of the nearest known ones. `known` is bool (H, W)."""
    if known.all():
        return values
    weights = known.astype(np.float32)
    return _fill(np.where(known, values, np.float32(0)), weights)


def _fill(weighted: Array, weights: Array) -> Array:
    if weights.min() > 0 or weights.size == 1:
        return weighted / np.maximum(weights, 1e-12)
    coarse = _fill(cv2.pyrDown(weighted), cv2.pyrDown(weights))
    return weighted + (1 - weights) * cv2.resize(coarse, image_size(weights))


def to_intensity(grey: Array) -> Array:
    """Half the size, and the square root, under which noise is alike in the dark and the light."""
    return halve(cv2.GaussianBlur(cv2.sqrt(grey.astype(np.float32)), (5, 5), 0.8))


@dataclass(frozen=True, eq=False)
class Orientations:
    """Edge directions (H, W, 4), at a view's size and at half of it; zero where not visible."""

    intensity: Array
    visible: Array | None = None

    @cached_property
    def fine(self) -> Array:
        return self._masked(_directions(self.intensity), 1)

    @cached_property
    def coarse(self) -> Array:
        return self._masked(_directions(halve(cv2.GaussianBlur(self.intensity, (3, 3), 0.8))), 2)

    def similarity(self, other: "Orientations") -> float:
        """The cosine, from 0 for unrelated images to 1. A small overlap scores less."""
        return (_cosine(self.fine, other.fine) + _cosine(self.coarse, other.coarse)) / 2

    def find_in(self, other: "Orientations") -> tuple[Array, float]:
        """The shift (x, y) at which `other` shows this texture best, and the cosine there."""
        own, others = halve(self.coarse), halve(other.coarse)
        down, across = own.shape[0] // 3, own.shape[1] // 2
        padded = cv2.copyMakeBorder(others, down, down, across, across, cv2.BORDER_CONSTANT)
        _, peak, _, where = cv2.minMaxLoc(cv2.matchTemplate(padded, own, cv2.TM_CCORR))
        energy = cv2.norm(own) * cv2.norm(others)
        return 4 * np.subtract(where, (across, down)), peak / max(energy, 1e-6)

    def _masked(self, directions: Array, step: int) -> Array:
        if self.visible is None:
            return directions
        return cv2.copyTo(directions, self.visible.view(np.uint8)[::step, ::step])


def _directions(intensity: Array) -> Array:
    """With their sign, and without: that half still matches where contrast has turned round."""
    dx, dy = cv2.Sobel(intensity, -1, 1, 0, scale=0.25), cv2.Sobel(intensity, -1, 0, 1, scale=0.25)
    strength = cv2.magnitude(dx, dy)
    scale = cv2.magnitude(strength, cv2.blur(strength, (11, 11)) + _NOISE)
    x: Array = dx / scale
    y: Array = dy / scale
    return cv2.merge([x, y, x * x - y * y, 2 * x * y])


def _cosine(a: Array, b: Array) -> float:
    return float(np.einsum("ijk,ijk", a, b) / max(cv2.norm(a) * cv2.norm(b), 1e-6))


@dataclass(frozen=True, eq=False)
class View:
    grey: Array  # Twice as large, for keypoints.
    lens: Lens
    pose: Array | None = None  # Only for a calibrated camera; it is of no use without.
    inverse_depth: Array | None = None  # In 1/m, with its holes filled.
    measured: Array | None = None  # bool: where that is no hole.

    @classmethod
    def from_image(
        cls,
        image: Array,
        camera: Camera | None = None,
        pose: Array | None = None,
        depth: Array | None = None,
    ) -> "View":
        sides = np.array(image_size(image))
        width, height = (4 * np.rint(sides * np.sqrt(_PIXELS / sides.prod()) / 4).clip(4)).tolist()
        size = int(width), int(height)
        grey = resized(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (2 * size[0], 2 * size[1]))
        if camera is None:
            return cls(grey, Lens.from_camera(None, size))
        return cls(grey, Lens.from_camera(camera, size), pose, *_inverse_depth(depth, size))

    @classmethod
    def from_frame(cls, frame: Frame) -> "View":
        pose = frame.pose if frame.has_pose else None
        return cls.from_image(frame.image, frame.camera, pose, frame.depth)

    def with_lens_to_suit(self, live: "View") -> "View":
        """Where only one of two views says how its lens distorts, they come from one camera.

        Undistorting just that one would bend the two apart.
        """
        live_is_silent = not (live.lens.model or self.lens.is_pinhole)
        own_is_silent = self.pose is None and not (self.lens.model or live.lens.is_pinhole)
        if self.size == live.size and (live_is_silent or own_is_silent):
            return replace(self, lens=live.lens)
        return self

    @property
    def size(self) -> tuple[int, int]:
        return self.lens.size

    @cached_property
    def intensity(self) -> Array:
        return to_intensity(self.grey)

    @cached_property
    def orientations(self) -> Orientations:
        return Orientations(self.intensity)


def _inverse_depth(depth: Array | None, size: tuple[int, int]) -> tuple[Array, ...]:
    """It and where it was measured, unless that is too little of the image."""
    if depth is None:
        return ()
    depth = cv2.resize(depth.astype(np.float32), size, interpolation=cv2.INTER_NEAREST_EXACT)
    known = (depth > _NEAREST) & np.isfinite(depth)
    if known.mean() < _MIN_KNOWN_DEPTH:
        return ()
    return cv2.medianBlur(fill_smoothly(1 / np.where(known, depth, np.inf), known), 3), known
