"""Bringing two images into one view: by a homography, or with parallax where that fits better."""

import math
from dataclasses import dataclass, replace

import numpy as np

from terdnet_ros.alignment.fitting import fit_epipolar, fit_rigid
from terdnet_ros.alignment.homography import HomographySearch
from terdnet_ros.alignment.matching import NO_MATCHES, Matches
from terdnet_ros.alignment.parallax import sweep
from terdnet_ros.alignment.tuning import TUNING
from terdnet_ros.config import AlignmentMethod
from terdnet_ros.errors import NotAlignedError
from terdnet_ros.frames import Array
from terdnet_ros.geometry.view import View
from terdnet_ros.geometry.warp import (
    Motion,
    Warp,
    depth_warp,
    estimated_warp,
    plane_warp,
    reported_motion,
    warp_onto,
)

TOO_UNLIKE = "the two images have too little in common to be aligned"


@dataclass(frozen=True, eq=False)
class Alignment:
    warp: Warp
    motion: Motion  # From the keyframe to the live view.
    similarity: float  # Of the two images under the warp, from 0 to 1.
    confirmed: bool = True  # Whether the images themselves support it.
    parallax: float = 0  # Pixels by which many matches lie off any plane, unless depth explains it.
    matches: Matches = NO_MATCHES


@dataclass(frozen=True, eq=False)
class Shot:
    """One image at each size that a comparison needs."""

    image: Array  # As the camera took it.
    working: Array  # As the network takes it.
    view: View


@dataclass(frozen=True, eq=False)
class AlignedPair:
    keyframe: Shot
    live: Shot
    alignment: Alignment
    warped: Array  # The live image in the keyframe's view, whose features so stay valid.
    valid: Array  # bool, at the live View's size: the pixels that are to be compared.


def align_pair(
    keyframe: Shot, live: Shot, method: AlignmentMethod, *, same_view: bool
) -> AlignedPair:
    """`same_view` vouches that images with nothing in common are change, and not a failure."""
    alignment = align(keyframe.view, live.view, method)
    warp = alignment.warp
    if not (alignment.confirmed or same_view):
        raise NotAlignedError(TOO_UNLIKE)
    if (overlap := warp.to_keyframe.visible.mean()) < TUNING.min_overlap:
        raise NotAlignedError(f"the two views overlap by only {overlap:.0%}")
    warped = warp_onto(keyframe.working, live.working, warp.to_live)
    return AlignedPair(keyframe, live, alignment, warped, warp.to_keyframe.visible)


def align(keyframe: View, live: View, method: AlignmentMethod = "parallax") -> Alignment:
    keyframe = keyframe.with_lens_to_suit(live)
    search = HomographySearch(keyframe, live)
    plane, confirmed, parallax, matches = search.still, True, 0.0, NO_MATCHES
    if method != "none":
        matches = search.run()
        plane, distances = search.best, matches.distances_from(search.best.motion, live)
        needed = max(TUNING.confirming_matches, TUNING.confirming_share * len(matches))
        is_alike = plane.similarity > TUNING.confirming_similarity
        confirmed = is_alike or bool(np.sum(distances < TUNING.near_plane_px) >= needed)
    if method == "parallax":
        measured = _by_depth(keyframe, live, matches)
        is_supported = measured and (
            confirmed or measured.similarity > TUNING.confirming_similarity
        )
        if measured and is_supported and _beats_plane(measured, search, keyframe, live):
            return replace(measured, matches=matches)
        parallax = float(np.quantile(distances, 1 - TUNING.parallax_share)) if len(matches) else 0
        swept = _by_sweep(keyframe, live, matches) if parallax > TUNING.off_plane_px else None
        margin = (
            TUNING.margin_after_step if _has_stepped(keyframe, live) else TUNING.margin_in_place
        )
        if swept and swept.similarity > max(plane.similarity + margin, TUNING.min_swept_similarity):
            return replace(swept, parallax=parallax, matches=matches)
    if not confirmed and (keyframe.pose is not None or plane.similarity < TUNING.chance_similarity):
        plane = search.expected
    if plane is search.still and confirmed:  # Matches off it are then on moving things.
        parallax = 0
    warp = plane_warp(keyframe, live, plane.motion)
    return Alignment(warp, plane.motion, plane.similarity, confirmed, parallax, matches)


def _by_depth(keyframe: View, live: View, matches: Matches) -> Alignment | None:
    if keyframe.pose is None or live.pose is None:
        return None
    if keyframe.inverse_depth is None and live.inverse_depth is None:
        return None
    motion = fit_rigid(matches, keyframe, live) or reported_motion(keyframe.pose, live.pose)
    return _scored(keyframe, live, depth_warp(keyframe, live, motion), motion)


def _beats_plane(measured: Alignment, search: HomographySearch, keyframe: View, live: View) -> bool:
    """Depth hides what is occluded, so the plane is scored without those pixels too."""
    plane = search.best
    if measured.similarity < TUNING.min_kept_by_depth * plane.similarity:
        return False
    rival = replace(plane.to_live, visible=plane.to_live.visible & measured.warp.to_live.visible)
    # True geometry also places removed objects, so it may lose narrowly to a fitted plane.
    margin = TUNING.margin if plane is search.still else -2 * TUNING.margin
    return measured.similarity > keyframe.orientations.similarity(rival.orientations(live)) + margin


def _has_stepped(keyframe: View, live: View) -> bool:
    if keyframe.pose is None or live.pose is None:
        return False
    return math.dist(keyframe.pose[:3, 3], live.pose[:3, 3]) > TUNING.step_m


def _by_sweep(keyframe: View, live: View, matches: Matches) -> Alignment | None:
    if (fit := fit_epipolar(matches, keyframe, live)) is None:
        return None
    motion, samples = fit
    low, high = np.percentile(samples, [2, 98]).tolist()
    inverse_depth = sweep(keyframe, live, motion, low, high)
    warp = estimated_warp(keyframe, live, motion, inverse_depth)
    return _scored(keyframe, live, warp, motion)


def _scored(keyframe: View, live: View, warp: Warp, motion: Motion) -> Alignment:
    return Alignment(
        warp, motion, keyframe.orientations.similarity(warp.to_live.orientations(live))
    )
