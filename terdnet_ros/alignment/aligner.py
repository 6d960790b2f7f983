"""The warp between a keyframe and a live view: a plane, or parallax where that fits better."""

import math
from dataclasses import dataclass, replace

import numpy as np

from terdnet_ros.alignment.fitting import fit_epipolar, fit_rigid
from terdnet_ros.alignment.matching import Matches
from terdnet_ros.alignment.plane import MARGIN, PlaneSearch
from terdnet_ros.alignment.prior import reported_motion
from terdnet_ros.alignment.sweep import sweep
from terdnet_ros.alignment.view import View
from terdnet_ros.alignment.warp import Warp, depth_warp, estimated_warp, plane_warp
from terdnet_ros.config import AlignmentMethod

# The images confirm an alignment by this agreement, or by this many matches near its plane.
_CONFIRMING_AGREEMENT = 0.35
_CONFIRMING_COUNT, _CONFIRMING_SHARE, _NEAR_PLANE = 15, 0.25, 1.5
_CHANCE_AGREEMENT = 0.15  # Unrelated images reach this much.
_MIN_KEPT_BY_DEPTH = 0.75  # Of the plane's agreement. Wrong depth would hide much more.
# A camera that has moved leaves much of the image off any one plane. A moved object leaves little.
_PARALLAX_SHARE, _OFF_PLANE = 0.3, 0.5
# A sweep has the freedom to make unlike images agree a little, so it must reach more.
_MIN_SWEPT_AGREEMENT = 0.5
# Traffic before a fixed camera can pass for parallax, so a sweep must gain more without a step.
_MARGIN_AFTER_STEP, _MARGIN_OTHERWISE, _STEP_METRES = 0.03, 0.07, 0.05


@dataclass(frozen=True, eq=False)
class Alignment:
    warp: Warp
    agreement: float
    confirmed: bool = True  # Whether the images themselves support it.


def align(keyframe: View, live: View, method: AlignmentMethod = "parallax") -> Alignment:
    keyframe = keyframe.with_lens_to_suit(live)
    search = PlaneSearch(keyframe, live)
    if method == "none":
        return Alignment(plane_warp(keyframe, live, search.still.motion), search.still.agreement)
    matches = search.run()
    plane, distances = search.best, matches.distances_from(search.best.motion, live)
    needed = max(_CONFIRMING_COUNT, _CONFIRMING_SHARE * len(matches))
    confirmed = plane.agreement > _CONFIRMING_AGREEMENT or np.sum(distances < _NEAR_PLANE) >= needed
    if method == "parallax":
        measured = _by_depth(keyframe, live, matches)
        is_supported = measured and (confirmed or measured.agreement > _CONFIRMING_AGREEMENT)
        if measured and is_supported and _beats_plane(measured, search, keyframe, live):
            return measured
        has_parallax = np.sum(distances > _OFF_PLANE) > _PARALLAX_SHARE * len(matches)
        swept = _by_sweep(keyframe, live, matches) if has_parallax else None
        margin = _MARGIN_AFTER_STEP if _has_stepped(keyframe, live) else _MARGIN_OTHERWISE
        if swept and swept.agreement > max(plane.agreement + margin, _MIN_SWEPT_AGREEMENT):
            return swept
    if not confirmed and (keyframe.pose is not None or plane.agreement < _CHANCE_AGREEMENT):
        plane = search.expected
    return Alignment(plane_warp(keyframe, live, plane.motion), plane.agreement, bool(confirmed))


def _by_depth(keyframe: View, live: View, matches: Matches) -> Alignment | None:
    if keyframe.pose is None or live.pose is None:
        return None
    if keyframe.nearness is None and live.nearness is None:
        return None
    motion = fit_rigid(matches, keyframe, live) or reported_motion(keyframe.pose, live.pose)
    return _judged(keyframe, live, depth_warp(keyframe, live, motion))


def _beats_plane(measured: Alignment, search: PlaneSearch, keyframe: View, live: View) -> bool:
    """Depth hides what is occluded, so the plane is judged without those pixels too."""
    plane = search.best
    if measured.agreement < _MIN_KEPT_BY_DEPTH * plane.agreement:
        return False
    rival = replace(plane.to_live, visible=plane.to_live.visible & measured.warp.to_live.visible)
    # True geometry also places removed objects, so it may lose narrowly to a fitted plane.
    margin = MARGIN if plane is search.still else -2 * MARGIN
    return measured.agreement > keyframe.texture.agreement(rival.texture(live)) + margin


def _has_stepped(keyframe: View, live: View) -> bool:
    if keyframe.pose is None or live.pose is None:
        return False
    return math.dist(keyframe.pose[:3, 3], live.pose[:3, 3]) > _STEP_METRES


def _by_sweep(keyframe: View, live: View, matches: Matches) -> Alignment | None:
    if (fit := fit_epipolar(matches, keyframe, live)) is None:
        return None
    motion, samples = fit
    low, high = np.percentile(samples, [2, 98]).tolist()
    nearness = sweep(keyframe, live, motion, low, high)
    return _judged(keyframe, live, estimated_warp(keyframe, live, motion, nearness, high - low))


def _judged(keyframe: View, live: View, warp: Warp) -> Alignment:
    return Alignment(warp, keyframe.texture.agreement(warp.to_live.texture(live)))
