"""What alignment needs of one image. A keyframe's is computed once."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from terdnet_ros.alignment.fill import fill_smoothly
from terdnet_ros.alignment.lens import Lens
from terdnet_ros.alignment.texture import Texture, shades_of
from terdnet_ros.frames import Array, Camera, Frame, resized, size_of

# Every size in this package is in pixels of an image this large, whatever the camera or model.
_PIXELS = 128 * 96
_MIN_KNOWN_DEPTH = 0.2
_NEAREST = 0.1  # Metres.


@dataclass(frozen=True, eq=False)
class View:
    grey: Array  # Twice as large, for keypoints.
    lens: Lens
    pose: Array | None = None  # Only for a calibrated camera; it is of no use without.
    nearness: Array | None = None  # Measured inverse depth.

    @classmethod
    def of(
        cls,
        image: Array,
        camera: Camera | None = None,
        pose: Array | None = None,
        depth: Array | None = None,
    ) -> "View":
        sides = np.array(size_of(image))
        width, height = (4 * np.rint(sides * np.sqrt(_PIXELS / sides.prod()) / 4).clip(4)).tolist()
        size = int(width), int(height)
        grey = resized(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (2 * size[0], 2 * size[1]))
        if camera is None:
            return cls(grey, Lens.of(None, size))
        return cls(grey, Lens.of(camera, size), pose, _nearness(depth, size))

    @classmethod
    def of_frame(cls, frame: Frame) -> "View":
        return cls.of(frame.image, frame.camera, frame.pose, frame.depth)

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
    def shades(self) -> Array:
        return shades_of(self.grey)

    @cached_property
    def texture(self) -> Texture:
        return Texture(self.shades)


def _nearness(depth: Array | None, size: tuple[int, int]) -> Array | None:
    if depth is None:
        return None
    depth = cv2.resize(depth.astype(np.float32), size, interpolation=cv2.INTER_NEAREST_EXACT)
    known = (depth > _NEAREST) & np.isfinite(depth)
    if known.mean() < _MIN_KNOWN_DEPTH:
        return None
    return cv2.medianBlur(fill_smoothly(1 / np.where(known, depth, np.inf), known), 3)
