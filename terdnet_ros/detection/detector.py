"""The pair detector: two images of one place in, a change mask out."""

from dataclasses import dataclass

import cv2
import numpy as np

from terdnet_ros.config import ModelConfig
from terdnet_ros.detection.alignment import Landmarks, align, coverage, find_landmarks, warp_onto
from terdnet_ros.detection.quality import check_usable
from terdnet_ros.detection.regions import find_change
from terdnet_ros.detection.sameness import is_same
from terdnet_ros.errors import NotAlignedError
from terdnet_ros.frames import Array, Change, resampling, same_shape, size_of
from terdnet_ros.runtime.engine import Encoded, Engine

_MIN_OVERLAP = 0.3


@dataclass(frozen=True, eq=False)
class Reference:
    """A t0 image with everything that depends on it alone."""

    original_size: tuple[int, int]
    image: Array
    landmarks: Landmarks
    encoded: Encoded


class Detector:
    """Images are uint8 RGB (H, W, 3) of any size; masks come back in t1's frame and size."""

    def __init__(self, config: ModelConfig | None = None, engine: Engine | None = None) -> None:
        config = config or ModelConfig()
        self.engine = engine or Engine.load(config)
        self._threshold = config.threshold or self.engine.spec.threshold
        self._min_region = config.min_region

    def detect(self, t0: Array, t1: Array) -> Change:
        """Compare two images taken from about the same place.

        Raises UnusableImageError or NotAlignedError when they cannot be compared.
        """
        check_usable(t0)
        check_usable(t1)
        same_view = same_shape(size_of(t0), size_of(t1))
        return self.compare(self.prepare(t0), t1, same_view=same_view)

    def prepare(self, t0: Array) -> Reference:
        image = self._to_working_size(t0)
        return Reference(size_of(t0), image, find_landmarks(image), self.engine.encode(image))

    def compare(
        self, reference: Reference, t1: Array, prior: Array | None = None, *, same_view: bool
    ) -> Change:
        """Warp t1 into the reference's view, so that its features stay valid, and the mask back.

        `prior` is an expected homography from t1 to `reference.image`. `same_view` vouches that
        both show one view, so that images with nothing in common are change, not a failure.
        """
        live = self._to_working_size(t1)
        shrink = resampling(size_of(t1), size_of(live))
        priors = [resampling(size_of(live), size_of(reference.image))]
        if prior is not None:
            priors.insert(0, prior @ np.linalg.inv(shrink))
        alignment = align(reference.landmarks, find_landmarks(live), priors)
        if not (alignment.confirmed or same_view):
            raise NotAlignedError("the two images have too little in common to be aligned")
        back = np.linalg.inv(alignment.homography @ shrink)
        valid = coverage(back, size_of(reference.image), size_of(t1))
        if (overlap := np.count_nonzero(valid) / valid.size) < _MIN_OVERLAP:
            raise NotAlignedError(f"the two views overlap by only {overlap:.0%}")

        warped, _ = warp_onto(reference.image, live, alignment.homography)
        scores = self.engine.compare(reference.encoded, self.engine.encode(warped))
        scores[is_same(reference.image, warped)] = 0
        scores = cv2.warpPerspective(scores, back, size_of(t1), borderMode=cv2.BORDER_REPLICATE)
        return find_change(scores, valid, self._threshold, self._min_region)

    def _to_working_size(self, image: Array) -> Array:
        size = self.engine.working_size(*size_of(image))
        method = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_CUBIC
        return cv2.resize(image, size, interpolation=method)
