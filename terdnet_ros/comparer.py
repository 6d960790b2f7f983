"""Comparing a frame with the best of the keyframes near it."""

from contextlib import suppress

from cachetools import LRUCache, cached

from terdnet_ros.alignment.view import View
from terdnet_ros.detection.detector import Detector, Reference
from terdnet_ros.errors import MapError, NotAlignedError
from terdnet_ros.events.confirmation import KEYFRAMES_APART
from terdnet_ros.events.look import Look
from terdnet_ros.frames import Frame, Match, Result, Status, size_of
from terdnet_ros.lookahead import LookAhead
from terdnet_ros.mapping.chooser import KeyframeChooser
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.runtime.feature_cache import FeatureCache
from terdnet_ros.stages import stage

_CACHED_BYTES = 128 * 2**20


class Comparer:
    def __init__(self, keyframes: KeyframeMap, detector: Detector, gigabytes: float) -> None:
        """`gigabytes` of disk may hold features."""
        self._map, self._detector, self._chooser = keyframes, detector, KeyframeChooser(keyframes)
        self._features = FeatureCache(detector.engine, gigabytes)
        self._reference = cached(LRUCache(_CACHED_BYTES, _bytes_of))(self._load_reference)
        for keyframe_id in keyframes.route_from(0)[:1]:
            with suppress(MapError):
                detector.engine.warm_up(keyframes.store.image_of(keyframe_id))
        self.ahead = LookAhead(keyframes, detector.engine, self._features)

    def close(self) -> None:
        self.ahead.close()

    def compare(self, frame: Frame, matches: list[Match]) -> tuple[Result, Look | None]:
        """There is a look only if the frame was compared."""
        with self.ahead.held_back():
            view = View.of_frame(frame)
            for match in self._chooser.in_turn(view, matches):
                result, look = self._compare_with(frame, view, match)
                if result.status is not Status.NOT_ALIGNED:
                    break
        return result, look

    def look_again(self, look: Look, matches: list[Match]) -> Look | None:
        """At the same frame, against a keyframe from another moment."""
        others = [m for m in matches if abs(m.keyframe_id - look.keyframe_id) >= KEYFRAMES_APART]
        return self.compare(look.frame, others)[1] if others else None

    def _compare_with(self, frame: Frame, view: View, match: Match) -> tuple[Result, Look | None]:
        try:
            reference = self._reference(match.keyframe_id)
            same_view = self._chooser.is_same_view(view, match)
            pair = self._detector.align(reference, frame.image, view, same_view=same_view)
        except MapError as error:
            return Result(frame.stamp, Status.NO_KEYFRAME, str(error), match), None
        except NotAlignedError as error:
            return Result(frame.stamp, Status.NOT_ALIGNED, str(error), match), None
        zones = self._map.zones
        # The robot's own body is in the keyframe too, and the warp moves it.
        pair = pair.hiding(zones.of_image(reference.view.size), zones.of_image(view.size))
        pair = pair.hiding(None, zones.of_world(view, frame.pose, match.keyframe_id))
        change = self._detector.judge(reference, pair, size_of(frame.image))
        with stage("events"):
            look = Look.of(frame, view, match.keyframe_id, reference.view, pair, change)
        images = reference.image, frame.image
        return Result(frame.stamp, Status.COMPARED, "", match, change, *images), look

    @stage("keyframe")
    def _load_reference(self, keyframe_id: int) -> Reference:
        image = self._detector.engine.shrink(self._map.frame_of(keyframe_id).image)
        encoded = self._features.encoded(self._map.store.jpeg_of(keyframe_id), image)
        return Reference(image, self._chooser.view_of(keyframe_id), encoded)


def _bytes_of(reference: Reference) -> int:
    return min(sum(part.nbytes for part in reference.encoded), _CACHED_BYTES)
