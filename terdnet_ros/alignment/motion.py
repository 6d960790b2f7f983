"""How the scene moves between two views: a plane's homography, plus parallax."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from terdnet_ros.alignment.view import View
from terdnet_ros.frames import Array, resampling


@dataclass(frozen=True, eq=False)
class Motion:
    """A ray of the first view goes to `plane @ ray + nearness * epipole` in the second.

    For a rigid motion these are the rotation, inverse depth and translation.
    """

    plane: Array
    epipole: Array = field(default_factory=lambda: np.zeros(3))

    @classmethod
    def of_pixels(cls, homography: Array, first: View, second: View) -> "Motion":
        return cls(second.lens.inverse_K @ homography @ first.lens.K)

    @classmethod
    def none(cls, first: View, second: View) -> "Motion":
        """Each corner of one image lies on that corner of the other."""
        return cls.of_pixels(resampling(first.size, second.size), first, second)

    def carry(self, rays: Array, nearness: Array | float = 0) -> Array:
        """Each coordinate of the result is contiguous, which makes projecting it much quicker."""
        points = self.plane.astype(np.float32) @ rays.reshape(-1, 3).T
        if np.any(nearness):
            points += np.outer(self.epipole.astype(np.float32), np.float32(nearness))
        return points.T.reshape(rays.shape)

    def inverse(self) -> "Motion":
        back = cv2.invert(self.plane)[1]
        return Motion(back, -back @ self.epipole)

    def after_shift(self, pixels: Array, first: View) -> "Motion":
        """The plane, with the first view moved by (x, y) beforehand; turned, if it has a pose."""
        if first.pose is not None:
            return Motion(self.plane @ first.lens.turn_for(pixels))
        shift = np.array([[1, 0, pixels[0]], [0, 1, pixels[1]], [0, 0, 1]])
        return Motion(self.plane @ Motion.of_pixels(shift, first, first).plane)

    def flattened(self, nearness: float) -> "Motion":
        """The homography of a wall that faces the first view."""
        return Motion(self.plane + np.outer(self.epipole, (0, 0, nearness)))
