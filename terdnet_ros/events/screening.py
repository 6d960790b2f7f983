"""What is in the mask but is to raise no event: people, dirt on the lens, and patches of light."""

from collections import deque
from dataclasses import replace

import cv2
import numpy as np

from terdnet_ros.alignment.aligner import align
from terdnet_ros.events.observation import Detection, Observation, in_keyframe
from terdnet_ros.events.tuning import TUNING
from terdnet_ros.frames import NANOSECONDS, Array, resized_mask

_RIM, _RING = np.ones((5, 5), np.uint8), np.ones((17, 17), np.uint8)
_INSIDE_THE_EDGE = np.ones((9, 9), np.uint8)
_FEWEST_LIT_PIXELS = 80


def screened(observation: Observation, people: Array | None) -> Observation:
    """`people` is the probability of a person, in each pixel of the View."""
    if people is not None:
        # Whole detections go, with their shadows, since a token is too coarse to cut one by.
        observation = _without_most_of(observation, people, TUNING.person_probability)
    return _without_light(_without_excluded(observation))


def _without_excluded(observation: Observation) -> Observation:
    if (mask := observation.frame.exclude) is None:
        return observation
    mask = resized_mask(np.ascontiguousarray(mask != 0), observation.view.size)
    return _without_most_of(observation, mask, TUNING.excluded_share).without(grown(mask))


def _without_light(observation: Observation) -> Observation:
    """The surface under a patch of sun was seen, and is as it was."""
    lit = [own.label for own in observation.detections() if not own.is_solid and _is_light(own)]
    if not lit:
        return observation
    kept = ~np.isin(observation.labels, lit)
    return replace(observation, labels=observation.labels * kept, scores=observation.scores * kept)


class LensWatch:
    """What keeps its place in the image while its surroundings move on is on the lens."""

    def __init__(self) -> None:
        self._earlier: deque[Observation] = deque(maxlen=TUNING.max_observations)
        self._dirt = np.zeros((0, 0), int)  # For each pixel, the observations until it is clean.

    @property
    def is_dirty(self) -> bool:
        return bool(self._dirt.any())

    def screen(self, observation: Observation) -> Observation:
        if self._dirt.shape != observation.labels.shape:
            self._dirt = np.zeros(observation.labels.shape, int)
            self._earlier.clear()
        known, self._dirt = self._dirt > 0, (self._dirt - 1).clip(0)
        for own in observation.detections():
            is_known = iou(own.inside, known & grown(own.inside)) > TUNING.dirt_iou
            if not own.is_solid and (is_known or self._stays_put(own)):
                self._dirt[known & grown(own.inside) if is_known else own.inside] = (
                    TUNING.clean_observations
                )
        self._earlier.append(observation)
        if not self.is_dirty:
            return observation
        return _without_most_of(observation, self._dirt > 0, TUNING.excluded_share)

    def _stays_put(self, detection: Detection) -> bool:
        """Whether it is better explained by standing still than by following the scene."""
        inside, observation = detection.inside, detection.observation
        # Whatever leaves the view has the border for a part of its outline.
        needed = TUNING.dirt_iou if detection.is_whole else TUNING.cut_off_dirt_iou
        for count, earlier in enumerate(reversed(self._earlier), start=1):
            label = np.bincount(earlier.labels[inside]).argmax()
            if not label or (overlap := iou(inside, then := earlier.labels == label)) < needed:
                return False
            seconds = (observation.frame.stamp - earlier.frame.stamp) / NANOSECONDS
            likeness = earlier.view.orientations.similarity(observation.view.orientations)
            if (
                count >= TUNING.dirt_observations
                and seconds >= TUNING.dirt_s
                and likeness < TUNING.same_view_similarity
            ):
                grid = align(earlier.view, observation.view).warp.to_keyframe
                return iou(inside, grid.remap_mask(then)) < overlap / 2
        return False


def _is_light(detection: Detection) -> bool:
    """One visit is brighter there than around it, and both show the same texture."""
    pair, inside = detection.observation.pair, in_keyframe(detection)
    core = cv2.erode(inside, _INSIDE_THE_EDGE) > 0
    ring = cv2.dilate(inside, _RING) > inside
    if core.sum() < _FEWEST_LIT_PIXELS or not ring.any():
        return False
    shades = [
        np.log(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) + np.float32(8))
        for image in (pair.keyframe.working, pair.warped)
    ]
    # Of the two, the one that stands out more must do so by being bright.
    if max((own[core].mean() - own[ring].mean() for own in shades), key=abs) < np.log(
        TUNING.lit_ratio
    ):
        return False
    textures = (
        cv2.GaussianBlur(own, (0, 0), 1) - cv2.GaussianBlur(own, (0, 0), 2.5) for own in shades
    )
    before, after = (own[core] - own[core].mean() for own in textures)
    return _cosine(before, after) > TUNING.same_texture


def _without_most_of(observation: Observation, weights: Array, share: float) -> Observation:
    """Without each detection on which the weights average that much."""
    sums = np.bincount(observation.labels.ravel(), weights.ravel().astype(float))
    is_gone = (sums > share * observation.areas) & (observation.areas > 0)
    return observation.without(grown(is_gone[observation.labels])) if is_gone.any() else observation


def grown(mask: Array) -> Array:
    return cv2.dilate(mask.view(np.uint8), _RIM) > 0


def iou(a: Array, b: Array) -> float:
    return np.count_nonzero(a & b) / max(int(np.count_nonzero(a | b)), 1)


def _cosine(a: Array, b: Array) -> float:
    return float(np.vdot(a, b) / max(float(np.linalg.norm(a) * np.linalg.norm(b)), 1e-9))
