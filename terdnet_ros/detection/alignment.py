"""Finding the homography that carries a live image into its keyframe's view."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from terdnet_ros.frames import Array, resampling, size_of

_KEYPOINTS = 800
_KEYPOINT_PIXELS = 320 * 240  # SIFT doubles its input, so little precision is lost.
_RATIO = 0.8
_MIN_INLIERS = 12
# A tight fit locks on to one plane. A loose one spreads the parallax over the image.
_TOLERANCES = (2.0, 10.0)
_STRUCTURE_SHRINK = 4
# A later candidate must win by this much, so that an aligned pair is left alone.
_MARGIN = 0.01
_CONFIRMING_AGREEMENT = 0.3
_MAX_AREA_RATIO = 3.0


@dataclass(frozen=True, eq=False)
class Landmarks:
    """What alignment needs of one image. A keyframe's are computed once."""

    size: tuple[int, int]
    points: Array
    descriptors: Array
    structure: Array


@dataclass(frozen=True, eq=False)
class Alignment:
    homography: Array  # From live pixels to reference pixels.
    confirmed: bool  # Whether the images themselves support it.


def find_landmarks(image: Array) -> Landmarks:
    grey = cv2.createCLAHE(2.0, (4, 4)).apply(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
    scale = min(np.sqrt(_KEYPOINT_PIXELS / grey.size), 1)
    small = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    sift = cv2.SIFT.create(_KEYPOINTS, contrastThreshold=0.02)
    keypoints, descriptors = sift.detectAndCompute(small, None)  # type: ignore[call-overload]
    if descriptors is None:
        descriptors = np.empty((0, 128), np.float32)
    root_sift = np.sqrt(descriptors / np.maximum(descriptors.sum(axis=1, keepdims=True), 1))
    points = np.array([keypoint.pt for keypoint in keypoints], np.float32).reshape(-1, 2)
    return Landmarks(size_of(grey), (points + 0.5) / scale - 0.5, root_sift, _structure(grey))


def align(reference: Landmarks, live: Landmarks, priors: Sequence[Array]) -> Alignment:
    """Of the priors and the fits to keypoint matches, the one under which the edges agree best.

    Keypoints alone can follow a large moved object. Judging every candidate on the whole image
    keeps that from winning.
    """
    fits = [fit for fit in _fits(reference, live) if _is_plausible(fit, live.size)]
    best, best_agreement = priors[0], -np.inf
    for candidate in [*priors, *fits]:
        agreement = _agreement(reference, live, candidate)
        if agreement > best_agreement + _MARGIN:
            best, best_agreement = candidate, agreement
    return Alignment(best, bool(fits) or best_agreement > _CONFIRMING_AGREEMENT)


def warp_onto(reference: Array, live: Array, homography: Array) -> tuple[Array, Array]:
    """The live image in the reference's view, and a uint8 mask of the pixels that it covers.

    The rest shows the reference, so that the network sees no change there.
    """
    size = size_of(reference)
    covered = coverage(homography, size_of(live), size)
    warped = cv2.warpPerspective(
        live, homography, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return cv2.copyTo(warped, covered, reference.copy()), covered


def coverage(homography: Array, source: tuple[int, int], target: tuple[int, int]) -> Array:
    """255 where an image of the source size lands in one of the target size."""
    whole = np.full(source[::-1], 255, np.uint8)
    return cv2.warpPerspective(whole, homography, target, flags=cv2.INTER_NEAREST)


def _fits(reference: Landmarks, live: Landmarks) -> Iterator[Array]:
    if min(len(reference.points), len(live.points)) < _MIN_INLIERS:
        return
    neighbours = cv2.BFMatcher().knnMatch(live.descriptors, reference.descriptors, k=2)
    # Keyed by reference point: many live points that pile on to one would pass for a consensus.
    matches = {a.trainIdx: a.queryIdx for a, b in neighbours if a.distance < _RATIO * b.distance}
    if len(matches) < _MIN_INLIERS:
        return
    source, target = live.points[list(matches.values())], reference.points[list(matches)]
    similarity, inliers = cv2.estimateAffinePartial2D(source, target, ransacReprojThreshold=4.0)
    if similarity is not None and np.count_nonzero(inliers) >= _MIN_INLIERS:
        yield np.vstack([similarity, [0, 0, 1]])
    for tolerance in _TOLERANCES:
        homography, inliers = cv2.findHomography(source, target, cv2.USAC_DEFAULT, tolerance)
        if homography is not None and np.count_nonzero(inliers) >= _MIN_INLIERS:
            yield homography


def _is_plausible(homography: Array, size: tuple[int, int]) -> bool:
    """No corner is mirrored, or grown or shrunk by more than a revisit could."""
    corners = np.array([[0, 0, 1], [size[0], 0, 1], [0, size[1], 1], [*size, 1]])
    determinant, cubed_depths = np.linalg.det(homography), (corners @ homography[2]) ** 3
    if not cubed_depths.all():
        return False
    area_ratios = determinant / cubed_depths
    return bool(np.all((area_ratios > 1 / _MAX_AREA_RATIO) & (area_ratios < _MAX_AREA_RATIO)))


def _structure(grey: Array) -> Array:
    """A small map of edge strength relative to its surroundings, which light changes little."""
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 1.2)
    edges = cv2.magnitude(cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1))
    size = (grey.shape[1] // _STRUCTURE_SHRINK, grey.shape[0] // _STRUCTURE_SHRINK)
    edges = cv2.resize(edges, size, interpolation=cv2.INTER_AREA)
    surroundings = cv2.GaussianBlur(edges, (0, 0), 4)
    return (edges - surroundings) / (surroundings + 20)


def _agreement(reference: Landmarks, live: Landmarks, homography: Array) -> float:
    """Correlation of the two structures. A small overlap scores less."""
    target, source = size_of(reference.structure), size_of(live.structure)
    small: Array = resampling(reference.size, target) @ homography @ resampling(source, live.size)
    warped = cv2.warpPerspective(live.structure, small, target)
    energy = np.linalg.norm(warped) * np.linalg.norm(reference.structure)
    return float(np.sum(warped * reference.structure) / max(energy, 1e-6))
