"""Frame in, Result out. The live node and bag replay both run this."""

from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from terdnet_ros.config import Config
from terdnet_ros.detection.prior import predicted_homography
from terdnet_ros.detection.quality import check_usable
from terdnet_ros.errors import MapError, NotAlignedError, UnusableImageError
from terdnet_ros.frames import Frame, Match, Result, Status, same_shape, size_of
from terdnet_ros.mapping.keyframe_map import KeyframeMap

if TYPE_CHECKING:
    from terdnet_ros.detection.detector import Detector, Reference

_CACHED_KEYFRAMES = 128
# From this near its keyframe, a view that shares nothing with it has changed.
_SAME_VIEW_METRES, _SAME_VIEW_DEGREES = 0.15, 5.0


class Patrol:
    """Use it as a context manager, or call `close`, to let another process record."""

    def __init__(self, config: Config, detector: "Detector | None" = None) -> None:
        self._mode = config.mode
        if detector is None and config.mode != "map":
            from terdnet_ros.detection.detector import Detector  # Recording needs no torch.

            detector = Detector(config)
        self.detector = detector
        self.map = KeyframeMap(config)
        self._keyframe = lru_cache(_CACHED_KEYFRAMES)(self._load_keyframe)

    def process(self, frame: Frame) -> Result:
        try:
            check_usable(frame.image)
        except UnusableImageError as error:
            return Result(frame.stamp, Status.UNUSABLE_IMAGE, str(error))
        match = self.map.move_to(frame.pose)
        if match and self.detector and self._mode != "map":
            return self._compare(self.detector, frame, match)
        if self._mode == "detect":
            return Result(frame.stamp, Status.NO_KEYFRAME, "no keyframe is near this pose")
        if covering := self.map.covering(frame.pose):
            return Result(frame.stamp, Status.RECORDED, "already covered", covering)
        return Result(frame.stamp, Status.RECORDED, "new keyframe", self.map.add(frame))

    def close(self) -> None:
        self.map.store.close()

    def __enter__(self) -> "Patrol":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _compare(self, detector: "Detector", frame: Frame, match: Match) -> Result:
        try:
            keyframe, reference = self._keyframe(detector, match.keyframe_id)
        except MapError as error:
            return Result(frame.stamp, Status.NO_KEYFRAME, str(error), match)
        same_view = (
            match.distance <= _SAME_VIEW_METRES
            and match.angle <= _SAME_VIEW_DEGREES
            and same_shape(reference.original_size, size_of(frame.image))
        )
        prior = predicted_homography(keyframe, frame)
        try:
            change = detector.compare(reference, frame.image, prior, same_view=same_view)
        except NotAlignedError as error:
            return Result(frame.stamp, Status.NOT_ALIGNED, str(error), match)
        return Result(frame.stamp, Status.COMPARED, "", match, change, keyframe.image, frame.image)

    def _load_keyframe(self, detector: "Detector", keyframe_id: int) -> "tuple[Frame, Reference]":
        keyframe = self.map.store.load(keyframe_id)
        reference = detector.prepare(keyframe.image)
        # Only the working-size image is kept, so the cache's size does not depend on the camera.
        return replace(keyframe, image=reference.image, depth=None), reference
