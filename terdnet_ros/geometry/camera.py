"""The camera model: from pixels to rays and back, through a lens's distortion."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from terdnet_ros.frames import Array, Camera

_FISHEYE_MODELS = ("equidistant", "fisheye")
_RADIAL_MODELS = ("plumb_bob", "rational_polynomial", "")
_UNTIL_CONVERGED = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 0.01)
_FAR_OUTSIDE = -1e4
_WIDEST = float(np.tan(np.radians(85)))
# The form that takes criteria has a name of its own in OpenCV 4.
_undistorted: Any = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)


class Lens:
    """A camera at one image size. Points are (..., 3) in its optical frame, pixels (..., 2)."""

    def __init__(
        self, K: Array, size: tuple[int, int], model: str, terms: tuple[float, ...]
    ) -> None:
        self.K, self.inverse_K, self.size = K, np.linalg.inv(K), size
        self.model, self._corners = model, (np.full(2, -0.5), np.subtract(size, 0.5))
        self._is_fisheye = model in _FISHEYE_MODELS
        known = terms if self._is_fisheye or model in _RADIAL_MODELS else ()
        self._terms = np.array([*known, *[0] * 8][: 4 if self._is_fisheye else 8], np.float32)
        self.is_pinhole = not (self._is_fisheye or self._terms.any())
        self._field = _WIDEST
        grid = pixel_grid(size)
        self.rays = np.moveaxis(np.moveaxis(self.unproject(grid), -1, 0).copy(), 0, -1)  # Planar.
        # A calibration may not hold out to the corners, and a fisheye may see past 90 degrees.
        self.covered = np.linalg.norm(self.project(self.rays) - grid, axis=-1) < 0.5
        self.rays[~self.covered] = (0, 0, 1)
        # Outside that field, the polynomial may fold a point back into the image.
        self._field = 1.1 * float(np.linalg.norm(self.rays[..., :2], axis=-1).max())

    @staticmethod
    def from_camera(camera: Camera | None, size: tuple[int, int]) -> "Lens":
        """Without calibration, an ordinary lens is assumed."""
        if camera is None:
            K = np.array([[max(size), 0, size[0] / 2], [0, max(size), size[1] / 2], [0, 0, 1]])
            return _lens(tuple(K.flat), size, "", ())
        return _lens(
            tuple(camera.K_at(size).flat), size, camera.distortion_model, tuple(camera.distortion)
        )

    @property
    def focal(self) -> float:
        return float(self.K[0, 0])

    def unproject(self, pixels: Array) -> Array:
        """The point at a depth of 1."""
        listed = pixels.reshape(-1, 1, 2).astype(np.float32)
        if self.is_pinhole or not len(listed):
            flat: Array = (listed - self.K[:2, 2]) / self.K.diagonal()[:2]
        elif self._is_fisheye:
            flat = cv2.fisheye.undistortPoints(listed, self.K, self._terms)
        else:
            flat = _undistorted(
                listed, self.K, self._terms, R=np.eye(3), P=np.eye(3), criteria=_UNTIL_CONVERGED
            )
        rays = np.ones((*pixels.shape[:-1], 3), np.float32)
        rays[..., :2] = flat.reshape(pixels.shape)
        return rays

    def project(self, points: Array) -> Array:
        """A point that the lens cannot see lands far outside the image."""
        # cv2.projectPoints also computes a Jacobian for every point, which is not needed.
        unseen = points[..., 2] <= 1e-6
        depth = np.where(unseen, 1, points[..., 2]) if unseen.any() else points[..., 2]
        x, y = points[..., 0] / depth, points[..., 1] / depth
        if not self.is_pinhole:
            radius = np.maximum(np.hypot(x, y), 1e-6)
            unseen |= radius > self._field
            x, y = self._distort(x, y, np.minimum(radius, self._field))
        (fx, _, cx), (_, fy, cy) = self.K[:2].tolist()
        pixels = np.empty((*x.shape, 2), np.float32)
        pixels[..., 0], pixels[..., 1] = fx * x + cx, fy * y + cy
        if unseen.any():
            pixels[unseen] = _FAR_OUTSIDE
        return pixels

    def turn_for(self, shift: Array) -> Array:
        """The rotation of rays that moves the image's centre by (x, y) pixels."""
        return cv2.Rodrigues(np.arctan(np.array([-shift[1], shift[0], 0]) / self.focal))[0]

    def holds(self, pixels: Array) -> Array:
        """Whether each of (H, W, 2) places is inside the image."""
        return cv2.inRange(pixels, *self._corners) > 0

    def _distort(self, x: Array, y: Array, radius: Array) -> tuple[Array, Array]:
        if self._is_fisheye:
            angle = np.arctan(radius)
            gain = angle * _series(self._terms, angle**2) / radius
            return x * gain, y * gain
        r2, (p1, p2) = radius**2, self._terms[2:4]
        gain = _series(self._terms[[0, 1, 4]], r2) / _series(self._terms[5:], r2)
        tangential = 2 * (p1 * y + p2 * x)
        return x * (gain + tangential) + p2 * r2, y * (gain + tangential) + p1 * r2


@lru_cache(16)
def _lens(
    K: tuple[float, ...], size: tuple[int, int], model: str, terms: tuple[float, ...]
) -> Lens:
    matrix = np.array(K, float).reshape(3, 3)
    lens = Lens(matrix, size, model, terms)
    # Terms that fail on most of the image are not this camera's.
    return lens if lens.covered.mean() > 0.5 else Lens(matrix, size, "", ())


def _series(terms: Array, square: Array) -> Array:
    return np.polyval(np.append(terms[::-1], np.float32(1)), square)


@lru_cache(16)
def pixel_grid(size: tuple[int, int]) -> Array:
    """(H, W, 2): each pixel's own x and y. Read-only."""
    grid = np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size)))
    grid.flags.writeable = False
    return grid
