"""The single homography that aligns two views best."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from terdnet_ros.alignment.fitting import fit_planes
from terdnet_ros.alignment.matching import Matches, match_blocks, match_keypoints
from terdnet_ros.alignment.tuning import TUNING
from terdnet_ros.geometry.view import Orientations, View
from terdnet_ros.geometry.warp import Motion, RemapGrid, expected_plane


@dataclass(frozen=True, eq=False)
class Plane:
    motion: Motion
    to_live: RemapGrid
    orientations: Orientations  # Of the live image, in the keyframe's view.
    similarity: float

    def away_from(self, other: "Plane") -> tuple[float, float]:
        """The pixels by which it shifts the other's view, and by which it bends it."""
        both = self.to_live.visible & other.to_live.visible
        departure = self.to_live.coordinates - other.to_live.coordinates
        shift, bend = cv2.meanStdDev(departure, mask=both.view(np.uint8))
        return cv2.norm(shift), cv2.norm(bend)


class HomographySearch:
    """Matches alone can follow a large moved object, so each fit is judged on the whole image."""

    def __init__(self, keyframe: View, live: View) -> None:
        self._keyframe, self._live = keyframe, live
        self.still = self.expected = self._judge(Motion.none(keyframe, live))
        if motion := expected_plane(keyframe, live):
            self.expected = self._judge(motion)
        self.best = self.still
        self._keep_better(self.expected)

    def run(self) -> Matches:
        """Improve `best`, and give the matches found around it."""
        shift, _ = self._keyframe.orientations.find_in(self.expected.orientations)
        if shift.any():
            self._try([self.expected.motion.after_shift(shift, self._keyframe)])
        start = self.best
        matches = self._match(start, TUNING.first_reach_px)
        if self.best.similarity < TUNING.keypoints_below_similarity:
            self._fit(match_keypoints(self._keyframe, self._live))
        if self.best.similarity < TUNING.zooms_below_similarity:
            for zoomed in self._best_zooms():
                self._match(zoomed, TUNING.second_reach_px)
        is_settled = (
            len(matches) >= TUNING.settled_matches
            and math.hypot(*self.best.away_from(start)) < TUNING.settled_px
        )
        return (
            matches
            if self.best is start or is_settled
            else self._match(self.best, TUNING.second_reach_px)
        )

    def _best_zooms(self) -> list[Plane]:
        """From further along the route, in light so different that keypoints fail."""
        found = []
        for zoom in TUNING.zooms:
            motion = Motion(self.expected.motion.plane @ np.diag([zoom, zoom, 1]))
            zoomed = RemapGrid.between(self._keyframe, self._live, motion).orientations(self._live)
            shift, cosine = self._keyframe.orientations.find_in(zoomed)
            found.append((cosine, zoom, motion.after_shift(shift, self._keyframe)))
        return [self._judge(motion) for *_, motion in sorted(found)[-2:]]

    def _match(self, guess: Plane, reach: int) -> Matches:
        matches = match_blocks(self._keyframe, self._live, guess.to_live, guess.orientations, reach)
        self._fit(matches)
        return matches

    def _fit(self, matches: Matches) -> None:
        self._try(fit_planes(matches, self._keyframe, self._live) or [])

    def _try(self, motions: Iterable[Motion]) -> None:
        for motion in motions:
            self._keep_better(self._judge(motion))

    def _judge(self, motion: Motion) -> Plane:
        to_live = RemapGrid.between(self._keyframe, self._live, motion)
        orientations = to_live.orientations(self._live)
        return Plane(
            motion, to_live, orientations, self._keyframe.orientations.similarity(orientations)
        )

    def _keep_better(self, plane: Plane) -> None:
        if self._merit(plane) > self._merit(self.best) + TUNING.margin:
            self.best = plane

    def _merit(self, plane: Plane) -> float:
        if plane is self.still:  # A pose may be wrong, but a camera may always have stood still.
            return plane.similarity
        shift, bend = plane.away_from(self.expected)
        return plane.similarity - TUNING.shift_cost_per_px * shift - TUNING.bend_cost_per_px * bend
