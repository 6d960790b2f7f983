"""Parallax without depth: a plane sweep, smoothed by semi-global matching."""

from itertools import pairwise

import cv2
import numpy as np

from terdnet_ros.alignment.fill import fill_smoothly
from terdnet_ros.alignment.lens import pixel_grid
from terdnet_ros.alignment.motion import Motion
from terdnet_ros.alignment.texture import halve
from terdnet_ros.alignment.view import View
from terdnet_ros.frames import Array, sampled

_MAX_PLANES = 24
_STEP = 0.8  # Pixels of parallax between planes.
_BEYOND = 0.4  # Matches miss the nearest things, which change shape most.
_SLOPE_COST, _JUMP_COST = 0.06, 0.6
_MIN_COSINE = 0.55
_MIN_PATCH = 100  # Cells. A smaller patch of one nearness is chance, or a moved object.
_RIVAL_MARGIN = 0.1
_BLUR = 4  # Cells. The network forgives a shifted object sooner than a torn one.


def sweep(keyframe: View, live: View, motion: Motion, low: float, high: float) -> Array:
    """Each keyframe pixel's nearness, searched a little beyond the range that matches show.

    Only a shift along its epipolar line can explain a pixel. Where none does, as on a change,
    the surroundings decide.
    """
    beyond = _BEYOND * (high - low) + _STEP
    count = min(int((high - low + 2 * beyond) / _STEP) + 2, _MAX_PLANES)
    planes = np.linspace(low - beyond, high + beyond, count, dtype=np.float32)
    cosines = _cosines(keyframe, live, motion, planes)
    total = _along_columns(-cosines) + _along_columns(-cosines.swapaxes(0, 1)).swapaxes(0, 1)
    best = total.argmin(axis=2).clip(1, count - 2)
    before, at, after = (_pick(total, best + i) for i in (-1, 0, 1))
    between = ((before - after) / (2 * (before + after - 2 * at)).clip(1e-6)).clip(-1, 1)
    nearness = planes[best] + between * (planes[1] - planes[0])

    cosine = _pick(cosines, best)
    places = live.lens.project(motion.carry(halve(keyframe.lens.rays), nearness))
    matched = (cosine > _MIN_COSINE) & live.lens.holds(places) & _is_unrivalled(places, cosine)
    patches = np.where(matched, best, -2).astype(np.int16)
    matched = cv2.filterSpeckles(patches, -2, _MIN_PATCH, 1)[0] >= 0
    nearness = fill_smoothly(cv2.medianBlur(nearness, 3), matched)
    return cv2.resize(cv2.GaussianBlur(nearness, (0, 0), _BLUR), keyframe.size)


def _pick(volume: Array, planes: Array) -> Array:
    return np.take_along_axis(volume, planes[..., None], 2)[..., 0]


def _is_unrivalled(places: Array, cosine: Array) -> Array:
    """Of the cells that claim one place in the live image, the lesser ones are hidden or gone."""
    cells = np.rint(places / 2).astype(np.int64)
    _, claims = np.unique(cells[..., 0] * 65536 + cells[..., 1], return_inverse=True)
    strongest = np.zeros(cosine.size, np.float32)
    np.maximum.at(strongest, claims.ravel(), cosine.ravel())
    return cosine > strongest[claims].reshape(cosine.shape) - _RIVAL_MARGIN


def _cosines(keyframe: View, live: View, motion: Motion, planes: Array) -> Array:
    """(H / 2, W / 2, plane): how alike the textures are around each cell, on each plane."""
    grid, own = pixel_grid(keyframe.size), keyframe.texture.fine
    # A plane's warp is smooth, so a few of its points are projected and the rest interpolated.
    rays, home = halve(halve(keyframe.lens.rays)), halve(halve(grid))
    points = motion.carry(rays) + planes[:, None, None, None] * np.float32(motion.epipole)
    energy = _pooled(own * own)
    cosines = []
    for offsets in live.lens.project(points) - home:
        places = cv2.resize(offsets, keyframe.size) + grid
        other = sampled(live.texture.fine, places)
        cosines.append(2 * _pooled(own * other) / (energy + _pooled(other * other) + 0.05))
    return cv2.merge(cosines)


def _pooled(products: Array) -> Array:
    return cv2.blur(cv2.transform(halve(products), np.ones((1, 4))), (3, 3))


def _along_columns(costs: Array) -> Array:
    """The cost of the cheapest path from the top to each cell, plus that from the bottom."""
    paths = np.stack([costs, costs[::-1]], axis=1).transpose(0, 3, 1, 2).copy()
    for previous, row in pairwise(paths):
        above_best = previous - previous.min(axis=0)
        cheapest = np.minimum(above_best, _JUMP_COST)
        above_best += _SLOPE_COST
        np.minimum(cheapest[1:], above_best[:-1], out=cheapest[1:])
        np.minimum(cheapest[:-1], above_best[1:], out=cheapest[:-1])
        row += cheapest
    return (paths[:, :, 0] + paths[::-1, :, 1]).swapaxes(1, 2)
