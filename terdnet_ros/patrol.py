"""Frame in, Result out. The live node and bag replay both run this."""

from functools import lru_cache
from typing import TYPE_CHECKING

from terdnet_ros.alignment.view import View
from terdnet_ros.config import Config
from terdnet_ros.detection.quality import check_usable
from terdnet_ros.errors import MapError, NotAlignedError, UnusableImageError
from terdnet_ros.frames import Frame, Match, Result, Status
from terdnet_ros.mapping.chooser import KeyframeChooser
from terdnet_ros.mapping.keyframe_map import KeyframeMap

if TYPE_CHECKING:
    from terdnet_ros.detection.detector import Detector, Reference

_CACHED_KEYFRAMES = 128


class Patrol:
    """Use it as a context manager, or call `close`, to let another process record."""

    def __init__(self, config: Config, detector: "Detector | None" = None) -> None:
        self._mode = config.mode
        if detector is None and config.mode != "map":
            from terdnet_ros.detection.detector import Detector  # Recording needs no torch.

            detector = Detector(config)
        self.detector = detector
        self.map = KeyframeMap(config)
        self._chooser = KeyframeChooser(self.map)
        self._reference = lru_cache(_CACHED_KEYFRAMES)(self._load_reference)

    def process(self, frame: Frame) -> Result:
        found = record_or_match(self.map, frame, self._mode)
        if isinstance(found, Result):
            return found
        assert self.detector is not None  # Only mode map has none, and that matches nothing.
        return self._compare(self.detector, frame, found)

    def close(self) -> None:
        self.map.close()

    def __enter__(self) -> "Patrol":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _compare(self, detector: "Detector", frame: Frame, matches: list[Match]) -> Result:
        view = View.of_frame(frame)
        for match in self._chooser.in_turn(view, matches):
            result = self._compare_with(detector, frame, view, match)
            if result.status is not Status.NOT_ALIGNED:
                break
        return result

    def _compare_with(self, detector: "Detector", frame: Frame, view: View, match: Match) -> Result:
        try:
            reference = self._reference(detector, match.keyframe_id)
            same_view = self._chooser.is_same_view(view, match)
        except MapError as error:
            return Result(frame.stamp, Status.NO_KEYFRAME, str(error), match)
        try:
            change = detector.compare(reference, frame.image, view, same_view=same_view)
        except NotAlignedError as error:
            return Result(frame.stamp, Status.NOT_ALIGNED, str(error), match)
        return Result(frame.stamp, Status.COMPARED, "", match, change, reference.image, frame.image)

    def _load_reference(self, detector: "Detector", keyframe_id: int) -> "Reference":
        image = self.map.store.load(keyframe_id).image
        return detector.prepare(image, self._chooser.view_of(keyframe_id))


def record_or_match(keyframes: KeyframeMap, frame: Frame, mode: str) -> Result | list[Match]:
    """The keyframes that the frame may be compared with or, without any, what became of it."""
    try:
        check_usable(frame.image)
    except UnusableImageError as error:
        return Result(frame.stamp, Status.UNUSABLE_IMAGE, str(error))
    if mode != "map" and (matches := keyframes.move_to(frame.pose)):
        return matches
    if mode == "detect":
        return Result(frame.stamp, Status.NO_KEYFRAME, "no keyframe is near this pose")
    if covering := keyframes.covering(frame.pose):
        return Result(frame.stamp, Status.RECORDED, "already covered", covering)
    return Result(frame.stamp, Status.RECORDED, "new keyframe", keyframes.add(frame))
