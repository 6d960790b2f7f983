"""Parallax without depth: a plane sweep, smoothed by semi-global matching."""

from itertools import pairwise

import cv2
import numpy as np

from terdnet_ros.alignment.tuning import TUNING
from terdnet_ros.frames import Array, halve, remap_image
from terdnet_ros.geometry.camera import pixel_grid
from terdnet_ros.geometry.view import View, fill_smoothly
from terdnet_ros.geometry.warp import Motion


def sweep(keyframe: View, live: View, motion: Motion, low: float, high: float) -> Array:
    """Each keyframe pixel's inverse depth, searched a little beyond the range that matches show.

    Only a shift along its epipolar line can explain a pixel. Where none does, as on a change,
    the surroundings decide.
    """
    beyond = TUNING.sweep_beyond * (high - low) + TUNING.plane_step_px
    count = min(int((high - low + 2 * beyond) / TUNING.plane_step_px) + 2, TUNING.max_planes)
    planes = np.linspace(low - beyond, high + beyond, count, dtype=np.float32)
    cosines = _cosines(keyframe, live, motion, planes)
    total = _along_columns(-cosines) + _along_columns(-cosines.swapaxes(0, 1)).swapaxes(0, 1)
    best = total.argmin(axis=2).clip(1, count - 2)
    before, at, after = (_pick(total, best + i) for i in (-1, 0, 1))
    between = ((before - after) / (2 * (before + after - 2 * at)).clip(1e-6)).clip(-1, 1)
    inverse_depth = planes[best] + between * (planes[1] - planes[0])

    cosine = _pick(cosines, best)
    coordinates = live.lens.project(motion.carry(halve(keyframe.lens.rays), inverse_depth))
    matched = (
        (cosine > TUNING.min_sweep_cosine)
        & live.lens.holds(coordinates)
        & _is_unrivalled(coordinates, cosine)
    )
    patches = np.where(matched, best, -2).astype(np.int16)
    matched = cv2.filterSpeckles(patches, -2, TUNING.min_patch_cells, 1)[0] >= 0
    inverse_depth = fill_smoothly(cv2.medianBlur(inverse_depth, 3), matched)
    return cv2.resize(cv2.GaussianBlur(inverse_depth, (0, 0), TUNING.blur_cells), keyframe.size)


def _pick(volume: Array, planes: Array) -> Array:
    return np.take_along_axis(volume, planes[..., None], 2)[..., 0]


def _is_unrivalled(coordinates: Array, cosine: Array) -> Array:
    """Of the cells that claim one place in the live image, the lesser ones are hidden or gone."""
    cells = np.rint(coordinates / 2).astype(np.int64)
    _, claims = np.unique(cells[..., 0] * 65536 + cells[..., 1], return_inverse=True)
    strongest = np.zeros(cosine.size, np.float32)
    np.maximum.at(strongest, claims.ravel(), cosine.ravel())
    return cosine > strongest[claims].reshape(cosine.shape) - TUNING.rival_cosine_margin


def _cosines(keyframe: View, live: View, motion: Motion, planes: Array) -> Array:
    """(H / 2, W / 2, plane): how alike the textures are around each cell, on each plane."""
    grid, own = pixel_grid(keyframe.size), keyframe.orientations.fine
    # A plane's warp is smooth, so a few of its points are projected and the rest interpolated.
    rays, home = halve(halve(keyframe.lens.rays)), halve(halve(grid))
    points = motion.carry(rays) + planes[:, None, None, None] * np.float32(motion.epipole)
    energy = _pooled(own * own)
    cosines = []
    for offsets in live.lens.project(points) - home:
        coordinates = cv2.resize(offsets, keyframe.size) + grid
        other = remap_image(live.orientations.fine, coordinates)
        cosines.append(2 * _pooled(own * other) / (energy + _pooled(other * other) + 0.05))
    return cv2.merge(cosines)


def _pooled(products: Array) -> Array:
    return cv2.blur(cv2.transform(halve(products), np.ones((1, 4))), (3, 3))


def _along_columns(costs: Array) -> Array:
    """The cost of the cheapest path from the top to each cell, plus that from the bottom."""
    paths = np.stack([costs, costs[::-1]], axis=1).transpose(0, 3, 1, 2).copy()
    for previous, row in pairwise(paths):
        above_best = previous - previous.min(axis=0)
        cheapest = np.minimum(above_best, TUNING.jump_cost)
        above_best += TUNING.slope_cost
        np.minimum(cheapest[1:], above_best[:-1], out=cheapest[1:])
        np.minimum(cheapest[:-1], above_best[1:], out=cheapest[:-1])
        row += cheapest
    return (paths[:, :, 0] + paths[::-1, :, 1]).swapaxes(1, 2)
