"""The single homography that aligns two views best."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from terdnet_ros.alignment.fitting import fit_planes
from terdnet_ros.alignment.matching import Matches, match_blocks, match_keypoints
from terdnet_ros.alignment.motion import Motion
from terdnet_ros.alignment.prior import expected_plane
from terdnet_ros.alignment.texture import Texture
from terdnet_ros.alignment.view import View
from terdnet_ros.alignment.warp import Lookup

# A later candidate must win by this much, so that an aligned pair is left alone.
MARGIN = 0.01
# Agreement that a candidate must gain for each pixel by which it shifts, and bends, the expected
# view. Among many wild fits to a scene that has changed, one would win by chance.
_SHIFT_COST, _BEND_COST = 0.001, 0.004
_FAR, _NEAR = 24, 16  # Pixels searched in the first round, and in the second.
# With this many matches, and a fit within these pixels of the guess, a second round finds the same.
_PLENTY, _SETTLED = 30, 2.5
_DOUBTFUL, _LOST = 0.35, 0.2
_ZOOMS = [1.15**step for step in range(-3, 4)]


@dataclass(frozen=True, eq=False)
class Plane:
    motion: Motion
    to_live: Lookup
    texture: Texture  # Of the live image, in the keyframe's view.
    agreement: float

    def away_from(self, other: "Plane") -> tuple[float, float]:
        """The pixels by which it shifts the other's view, and by which it bends it."""
        both = self.to_live.visible & other.to_live.visible
        departure = self.to_live.places - other.to_live.places
        shift, bend = cv2.meanStdDev(departure, mask=both.view(np.uint8))
        return cv2.norm(shift), cv2.norm(bend)


class PlaneSearch:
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
        shift, _ = self._keyframe.texture.find_in(self.expected.texture)
        if shift.any():
            self._try([self.expected.motion.after_shift(shift, self._keyframe)])
        start = self.best
        matches = self._match(start, _FAR)
        if self.best.agreement < _DOUBTFUL:
            self._fit(match_keypoints(self._keyframe, self._live))
        if self.best.agreement < _LOST:
            for zoomed in self._best_zooms():
                self._match(zoomed, _NEAR)
        is_settled = len(matches) >= _PLENTY and math.hypot(*self.best.away_from(start)) < _SETTLED
        return matches if self.best is start or is_settled else self._match(self.best, _NEAR)

    def _best_zooms(self) -> list[Plane]:
        """From further along the route, in light so different that keypoints fail."""
        found = []
        for zoom in _ZOOMS:
            motion = Motion(self.expected.motion.plane @ np.diag([zoom, zoom, 1]))
            zoomed = Lookup.of(self._keyframe, self._live, motion).texture(self._live)
            shift, cosine = self._keyframe.texture.find_in(zoomed)
            found.append((cosine, zoom, motion.after_shift(shift, self._keyframe)))
        return [self._judge(motion) for *_, motion in sorted(found)[-2:]]

    def _match(self, guess: Plane, reach: int) -> Matches:
        matches = match_blocks(self._keyframe, self._live, guess.to_live, guess.texture, reach)
        self._fit(matches)
        return matches

    def _fit(self, matches: Matches) -> None:
        self._try(fit_planes(matches, self._keyframe, self._live) or [])

    def _try(self, motions: Iterable[Motion]) -> None:
        for motion in motions:
            self._keep_better(self._judge(motion))

    def _judge(self, motion: Motion) -> Plane:
        to_live = Lookup.of(self._keyframe, self._live, motion)
        texture = to_live.texture(self._live)
        return Plane(motion, to_live, texture, self._keyframe.texture.agreement(texture))

    def _keep_better(self, plane: Plane) -> None:
        if self._merit(plane) > self._merit(self.best) + MARGIN:
            self.best = plane

    def _merit(self, plane: Plane) -> float:
        if plane is self.still:  # A pose may be wrong, but a camera may always have stood still.
            return plane.agreement
        shift, bend = plane.away_from(self.expected)
        return plane.agreement - _SHIFT_COST * shift - _BEND_COST * bend
