"""Points that two views share."""

from dataclasses import dataclass

import cv2
import numpy as np

from terdnet_ros.alignment.blocks import search
from terdnet_ros.alignment.motion import Motion
from terdnet_ros.alignment.texture import Texture
from terdnet_ros.alignment.view import View
from terdnet_ros.alignment.warp import Lookup
from terdnet_ros.frames import Array, sampled

_KEYPOINTS = 800
_KEYPOINT_RATIO = 0.8


@dataclass(frozen=True, eq=False)
class Matches:
    """Rays (N, 3) of the two views."""

    keyframe: Array
    live: Array

    def __len__(self) -> int:
        return len(self.live)

    def __getitem__(self, chosen: Array) -> "Matches":
        return Matches(self.keyframe[chosen], self.live[chosen])

    def distances_from(self, plane: Motion, live: View) -> Array:
        """Pixels between each match and where the plane puts it."""
        if not len(self):
            return np.empty(0)
        expected, found = (live.lens.project(r) for r in (plane.carry(self.keyframe), self.live))
        return np.linalg.norm(expected - found, axis=1)


def match_blocks(
    keyframe: View, live: View, guess: Lookup, texture: Texture, reach: int
) -> Matches:
    """Find blocks of the keyframe within `reach` pixels of where the guess puts them.

    `texture` is the live image's under that guess. Blocks of edge directions match from day to
    night and on bare walls, where keypoints do not.
    """
    own, found = search(keyframe.texture.coarse, texture.coarse, reach // 2)
    if len(own):
        own = 2 * own + 0.5
        found = _refined(keyframe.texture.fine, texture.fine, own, 2 * found + 0.5)
        inside = keyframe.lens.holds(found[None])[0]
        own, found = own[inside], sampled(guess.places, found[None])[0, inside]
    return Matches(keyframe.lens.unproject(own), live.lens.unproject(found))


def match_keypoints(keyframe: View, live: View) -> Matches:
    """SIFT needs no guess, so it finds a view that is rolled or zoomed."""
    (own, own_descriptors), (other, descriptors) = _keypoints(keyframe), _keypoints(live)
    pairs = {}
    if min(len(own), len(other)) > 1:
        neighbours = cv2.BFMatcher().knnMatch(descriptors, own_descriptors, k=2)
        # Keyed by keyframe point: many live points that pile on to one would pass for a consensus.
        pairs = {
            a.trainIdx: a.queryIdx
            for a, b in neighbours
            if a.distance < _KEYPOINT_RATIO * b.distance
        }
    return Matches(
        keyframe.lens.unproject(own[list(pairs)]), live.lens.unproject(other[list(pairs.values())])
    )


def _refined(reference: Array, other: Array, own: Array, found: Array) -> Array:
    """To a fraction of a pixel, by Lucas and Kanade's method."""
    first, second = (cv2.convertScaleAbs(t, alpha=127, beta=128) for t in (reference, other))
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 5, 0.03)
    return cv2.calcOpticalFlowPyrLK(
        first, second, own, found, None, None, (11, 11), 0, criteria, cv2.OPTFLOW_USE_INITIAL_FLOW
    )[0]


def _keypoints(view: View) -> tuple[Array, Array]:
    grey = cv2.createCLAHE(2.0, (4, 4)).apply(view.grey)
    sift = cv2.SIFT.create(_KEYPOINTS, contrastThreshold=0.02)
    keypoints, descriptors = sift.detectAndCompute(grey, None)
    if descriptors is None:
        descriptors = np.empty((0, 128), np.float32)
    root_sift = np.sqrt(descriptors / np.maximum(descriptors.sum(axis=1, keepdims=True), 1))
    points = np.array([keypoint.pt for keypoint in keypoints], np.float32).reshape(-1, 2)
    return (points - 0.5) / 2, root_sift
