"""Motions fitted to matches, of which many may be wrong."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

import cv2
import numpy as np

from terdnet_ros.alignment.matching import Matches
from terdnet_ros.alignment.tuning import TUNING
from terdnet_ros.frames import Array, remap_image
from terdnet_ros.geometry.view import View
from terdnet_ros.geometry.warp import Motion

Fit = TypeVar("Fit")
Fitter = Callable[[Matches, View, View], Fit | None]


def _none_if_degenerate(fit: Fitter[Fit]) -> Fitter[Fit]:
    """OpenCV's estimators raise on some matches that lie on a line or in a clump."""

    @wraps(fit)
    def guarded(matches: Matches, keyframe: View, live: View) -> Fit | None:
        try:
            return fit(matches, keyframe, live)
        except cv2.error:
            return None

    return guarded


@_none_if_degenerate
def fit_planes(matches: Matches, keyframe: View, live: View) -> list[Motion] | None:
    """Homographies, the simplest first."""
    if len(matches) < TUNING.min_matches:
        return None
    source, target = _pixels(matches.keyframe, keyframe), _pixels(matches.live, live)
    similarity, inliers = cv2.estimateAffinePartial2D(source, target, ransacReprojThreshold=2.0)
    fits = [] if similarity is None else [(np.vstack([similarity, [0, 0, 1]]), inliers)]
    fits += [
        cv2.findHomography(source, target, cv2.USAC_DEFAULT, limit, maxIters=TUNING.ransac_trials)
        for limit in (TUNING.loose_px, TUNING.tight_px)
    ]
    supported = (
        fit for fit, inliers in fits if fit is not None and inliers.sum() >= TUNING.min_matches
    )
    motions = (Motion.from_homography(fit, keyframe, live) for fit in supported)
    return [motion for motion in motions if _is_plausible(motion.plane, keyframe)]


@_none_if_degenerate
def fit_rigid(matches: Matches, keyframe: View, live: View) -> Motion | None:
    """The true motion of the camera, from the depth of either view."""
    if keyframe.inverse_depth is None:
        back = fit_rigid(Matches(matches.live, matches.keyframe), live, keyframe)
        return back and back.inverse()
    if len(matches) < TUNING.min_matches:
        return None
    pixels = keyframe.lens.project(matches.keyframe)[None]
    points = matches.keyframe / remap_image(keyframe.inverse_depth, pixels, cv2.INTER_NEAREST).T
    found, turn, step, inliers = cv2.solvePnPRansac(
        points.astype(float),
        _pixels(matches.live, live),
        live.lens.K,
        np.zeros(4),
        reprojectionError=1.0,
        flags=cv2.SOLVEPNP_SQPNP,
    )
    if not found or len(inliers) < TUNING.min_matches:
        return None
    return Motion(cv2.Rodrigues(turn)[0], step[:, 0])


@_none_if_degenerate
def fit_epipolar(matches: Matches, keyframe: View, live: View) -> tuple[Motion, Array] | None:
    """A mean plane and an epipole, and the inverse depth of each match that a still scene explains.

    The epipole is scaled so that inverse depth is parallax in pixels, for a typical ray.
    """
    if len(matches) < 2 * TUNING.min_matches:
        return None
    source, target = _pixels(matches.keyframe, keyframe), _pixels(matches.live, live)
    fundamental, inliers = cv2.findFundamentalMat(
        source, target, cv2.USAC_ACCURATE, 0.5, 0.999, TUNING.ransac_trials
    )
    if fundamental is None or inliers.sum() < max(
        2 * TUNING.min_matches, TUNING.min_epipolar_share * len(matches)
    ):
        return None
    still = matches[inliers[:, 0] > 0]
    essential = live.lens.K.T @ fundamental @ keyframe.lens.K
    epipole = np.linalg.svd(essential)[0][:, 2]
    plane = np.cross(epipole, essential.T).T
    tilt = np.linalg.lstsq(
        still.keyframe, _inverse_depth(still, Motion(plane, epipole)), rcond=None
    )[0]
    plane += np.outer(epipole, tilt)
    plane /= np.median(still.keyframe @ plane[2])
    rays = live.lens.rays[::8, ::8]
    epipole /= live.lens.focal * np.linalg.norm(epipole - epipole[2] * rays, axis=-1).mean()
    if not _is_plausible(plane, keyframe):
        return None
    motion = Motion(plane, epipole)
    return motion, _inverse_depth(still, motion)


def _inverse_depth(matches: Matches, motion: Motion) -> Array:
    towards = np.cross(matches.live, motion.epipole)
    off_plane: Array = np.cross(matches.live, matches.keyframe @ motion.plane.T)
    # The floor keeps a match beside the epipole, which says nothing of inverse depth, near zero.
    lengths = np.square(towards).sum(axis=1)
    return -(off_plane * towards).sum(axis=1) / np.maximum(lengths, 1e-3 * lengths.mean())


def _pixels(rays: Array, view: View) -> Array:
    """As a lens without distortion would give them."""
    return rays @ view.lens.K[:2].T


def _is_plausible(plane: Array, keyframe: View) -> bool:
    """No part is mirrored, or grown or shrunk by more than a revisit could.

    Areas are solid angles, so that a turn changes none, however wide the lens.
    """
    rays = keyframe.lens.rays[::8, ::8].reshape(-1, 3)
    growth = np.linalg.norm(rays, axis=1) / np.linalg.norm(rays @ plane.T, axis=1)
    area_ratios = cv2.determinant(plane) * growth**3
    return bool(
        np.all((area_ratios > 1 / TUNING.max_area_ratio) & (area_ratios < TUNING.max_area_ratio))
    )
