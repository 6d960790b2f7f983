"""The camera's pose as the images give it, from the depth of a keyframe's matches."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial import KDTree

from terdnet_ros.alignment.homography import HomographySearch
from terdnet_ros.alignment.matching import Matches
from terdnet_ros.frames import Array, remap_image
from terdnet_ros.geometry.view import View
from terdnet_ros.geometry.warp import Motion, reported_motion


@dataclass(frozen=True)
class RegistrationTuning:
    """Pixels are those of a View."""

    match_px: float = 0.3  # The usual error of a right match.
    inlier_px: float = 1.2
    min_inliers: int = 12
    # How far the poses of two keyframes in a row are trusted, against their images.
    stereo_sigma_m: float = 0.03
    stereo_sigma_deg: float = 1.0
    nearest_m: float = 0.25
    turning_rounds: int = 4


TUNING = RegistrationTuning()


@dataclass(frozen=True, eq=False)
class Registration:
    motion: Motion  # Rigid, from the keyframe to the live view.
    rays: Array  # Of the inliers in the keyframe, with their inverse depths and their live rays.
    inverse_depth: Array
    live: Array

    def pose(self, keyframe_pose: Array) -> Array:
        back = np.eye(4)
        back[:3, :3], back[:3, 3] = self.motion.plane.T, -self.motion.plane.T @ self.motion.epipole
        return keyframe_pose @ back

    def error_of(self, motion: Motion) -> float:
        """The median, in focal lengths, by which another motion misses the inliers."""
        return float(np.median(misses(motion, self.rays, self.inverse_depth, self.live)))


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Points of a keyframe whose depth is known."""

    rays: Array
    inverse_depth: Array

    @classmethod
    def from_stereo(cls, keyframe: View, neighbour: View) -> "Landmarks":
        """The two poses give the scale, and the images refine the rest."""
        assert keyframe.pose is not None and neighbour.pose is not None
        matches = HomographySearch(keyframe, neighbour).run()
        if len(matches) < TUNING.min_inliers:
            return cls(np.empty((0, 3)), np.empty(0))
        motion = _refined(reported_motion(keyframe.pose, neighbour.pose), matches, keyframe)
        inverse_depth = triangulate(motion, matches)
        errors = misses(motion, matches.keyframe, inverse_depth, matches.live) * keyframe.lens.focal
        is_sound = errors < TUNING.inlier_px / 2
        return cls(matches.keyframe[is_sound], inverse_depth[is_sound])

    def at(self, rays: Array, focal: float) -> Array:
        """Each ray's inverse depth, or NaN. Blocks are matched at the same places each time."""
        if not (len(self.rays) and len(rays)):
            return np.full(len(rays), np.nan)
        gaps, nearest = KDTree(self.rays).query(rays)
        return np.where(gaps * focal < 1, self.inverse_depth[nearest], np.nan)


def measured_at(view: View, rays: Array) -> Array:
    """The inverse depth of each ray, or NaN."""
    if view.inverse_depth is None or view.measured is None or not len(rays):
        return np.full(len(rays), np.nan)
    known = np.where(view.measured, view.inverse_depth, np.float32(np.nan))
    return remap_image(known, view.lens.project(rays)[None], cv2.INTER_NEAREST)[0]


def register(matches: Matches, inverse_depth: Array, focal: float) -> Registration | None:
    """By PnP, on the matches whose inverse depth in the keyframe is not NaN."""
    known = inverse_depth > 0
    if known.sum() < TUNING.min_inliers:
        return None
    matches, inverse_depth = matches[known], inverse_depth[known]
    points = (matches.keyframe / inverse_depth[:, None]).astype(float)
    seen, lens = focal * matches.live[:, :2].astype(float), np.diag([focal, focal, 1])
    try:
        found, turn, step, inliers = cv2.solvePnPRansac(
            points,
            seen,
            lens,
            np.zeros(4),
            reprojectionError=TUNING.inlier_px,
            flags=cv2.SOLVEPNP_SQPNP,
        )
    except cv2.error:  # Points on a line.
        return None
    if not found or len(inliers) < TUNING.min_inliers:
        return None
    own = inliers.ravel().astype(int)
    turn, step = cv2.solvePnPRefineLM(points[own], seen[own], lens, np.zeros(4), turn, step)
    motion = Motion(cv2.Rodrigues(turn)[0], step.ravel())
    return Registration(motion, matches.keyframe[own], inverse_depth[own], matches.live[own])


def triangulate(motion: Motion, matches: Matches) -> Array:
    """The inverse depth that explains each match best, of those that a scene can have."""
    far = matches.keyframe @ motion.plane.T
    towards = motion.epipole[:2] - matches.live[:, :2] * motion.epipole[2]
    wanted = matches.live[:, :2] * far[:, 2:] - far[:, :2]
    best = (wanted * towards).sum(axis=1) / (np.square(towards).sum(axis=1) + 1e-9)
    return best.clip(0, 1 / TUNING.nearest_m)


def explain(motion: Motion, matches: Matches, max_turn: float) -> tuple[float, Array]:
    """The median miss in focal lengths, and the rotation, once that has turned to suit them.

    It may turn by `max_turn` radians. Depths are free.
    """
    turn = np.zeros(3)

    def offsets_after(turn: Array) -> Array:
        turned = Motion(cv2.Rodrigues(turn)[0] @ motion.plane, motion.epipole)
        return _offsets(turned, matches.keyframe, triangulate(turned, matches), matches.live)

    for _ in range(TUNING.turning_rounds):  # Gauss and Newton's method, reweighted.
        own = offsets_after(turn)
        slopes = np.stack(
            [(offsets_after(turn + nudge) - own) / 1e-3 for nudge in 1e-3 * np.eye(3)], 2
        )
        lengths = np.linalg.norm(own, axis=1, keepdims=True)
        weights = 1 / np.hypot(1, lengths / (np.median(lengths) + 1e-6))
        slopes, own = (slopes * weights[..., None]).reshape(-1, 3), (own * weights).ravel()
        turn = turn - np.linalg.solve(slopes.T @ slopes + 0.1 * np.eye(3), slopes.T @ own)
        turn *= min(max_turn / (float(np.linalg.norm(turn)) + 1e-9), 1)
    miss = float(np.median(np.linalg.norm(offsets_after(turn), axis=1)))
    return miss, cv2.Rodrigues(turn)[0] @ motion.plane


def misses(motion: Motion, rays: Array, inverse_depth: Array, live: Array) -> Array:
    """In focal lengths."""
    return np.linalg.norm(_offsets(motion, rays, inverse_depth, live), axis=1)


def _offsets(motion: Motion, rays: Array, inverse_depth: Array, live: Array) -> Array:
    points = rays @ motion.plane.T + np.outer(inverse_depth, motion.epipole)
    return points[:, :2] / points[:, 2:].clip(0.05) - live[:, :2]


def _refined(reported: Motion, matches: Matches, view: View) -> Motion:
    sigmas = np.repeat([np.radians(TUNING.stereo_sigma_deg), TUNING.stereo_sigma_m], 3)

    def moved(change: Array) -> Motion:
        turn, step = np.split(change * sigmas, 2)
        return Motion(cv2.Rodrigues(turn)[0] @ reported.plane, reported.epipole + step)

    def residuals(change: Array) -> Array:
        motion = moved(change)
        offsets = _offsets(motion, matches.keyframe, triangulate(motion, matches), matches.live)
        return np.append(offsets * view.lens.focal / TUNING.match_px, change)

    return moved(least_squares(residuals, np.zeros(6), loss="cauchy", max_nfev=15, ftol=1e-3).x)
