"""Cutting a mask into patches of one thing each. Labels start at 1, and some may be unused."""

import cv2
import numpy as np
from scipy import ndimage

from terdnet_ros.frames import Array

_SOLID_SHARE = 0.3  # Of a region, at which depth is taken to show the change too.
_STEP = 1.15  # Neighbouring pixels whose depths differ by this factor belong to two things.
_NECK = 0.8  # Of the width of the parts that it joins.
_SQUARE = np.ones((3, 3), np.uint8)


def cut_by_depth(changed: Array, depth: Array, differs: Array) -> Array:
    """Regions lose their shadows and their spill, and fall apart where one thing hides another."""
    regions, _ = ndimage.label(changed)
    solid_areas = np.bincount(regions.ravel(), differs.ravel())
    is_solid = (solid_areas > _SOLID_SHARE * np.bincount(regions.ravel()))[regions]
    smooth = depth < _STEP * cv2.erode(depth, _SQUARE)
    cores = (changed & is_solid & differs & smooth).view(np.uint8)
    solids, count = ndimage.label(cv2.morphologyEx(cores, cv2.MORPH_OPEN, _SQUARE))
    flat = cut_at_necks(changed & ~is_solid)
    return np.where(flat > 0, flat + count, solids)


def cut_at_necks(changed: Array) -> Array:
    """Two things that touch in the image mostly make a region with a waist."""
    regions, _ = ndimage.label(changed)
    labels = regions.copy()
    for region, box in enumerate(ndimage.find_objects(regions), start=1):
        inside = regions[box] == region
        if (cores := _cores_of(inside)) is not None:
            nearest = ndimage.distance_transform_edt(cores == 0, None, False, True)
            labels[box][inside] = labels.max() + cores[tuple(nearest)][inside]
    return labels


def _cores_of(inside: Array) -> Array | None:
    """The labelled parts into which a region first falls as it is worn away, if it does."""
    depth = ndimage.distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1]
    for worn in range(2, int(_NECK * depth.max() + 0.5) + 1):
        parts, _ = ndimage.label(depth >= worn)
        wide = np.unique(parts[_NECK * depth > worn - 0.5])
        if len(wide) > 1:
            return parts * np.isin(parts, wide)
    return None
