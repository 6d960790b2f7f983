"""Frame in, Result out. The live node and bag replay both run this."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

from terdnet_ros.comparer import Comparer
from terdnet_ros.config import Config
from terdnet_ros.detection.detector import Detector
from terdnet_ros.detection.quality import check_usable
from terdnet_ros.errors import InputError, TerdnetError, UnusableImageError
from terdnet_ros.events.map_fit import MapFit
from terdnet_ros.events.store import EventStore
from terdnet_ros.events.tracker import Tracker
from terdnet_ros.frames import Frame, Match, Result, StampWatch, Status
from terdnet_ros.mapping.coverage import Coverage
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.mapping.recorder import Recorder
from terdnet_ros.mapping.trajectory import are_rigid
from terdnet_ros.stages import stage


class Patrol:
    """Use it as a context manager, or call `close`, to let another process record."""

    def __init__(self, config: Config, detector: Detector | None = None) -> None:
        if not isinstance(config, Config) or not isinstance(detector, Detector | None):
            raise InputError('Patrol takes a Config, such as Config(map_path="my_map").')
        self.detector, self._stamps = detector, StampWatch()
        self._open(config, is_same_run=False)

    @stage("match")
    def process(self, frame: Frame) -> Result:
        stalled = self._stamps.fault(frame.stamp)
        found = find_keyframes(self.map, frame, self.config.mode)
        if isinstance(found, Result):
            return found
        if found and self._comparer:
            result = self._compare(self._comparer, frame, found, stalled)
        else:
            result = self._record(frame)
        if result.match and self._comparer:
            self._comparer.ahead.follow(result.match.keyframe_id)
        return result

    def load_ahead(self) -> None:
        """Wait until the keyframes ahead are encoded, which otherwise happens in idle moments."""
        if self._comparer:
            self._comparer.ahead.wait()

    def retune(self, config: Config) -> None:
        """Take on new values of the settings in `config.TUNABLE`."""
        self.config = self.tracker.config = config
        if self.detector:
            self.detector.retune(config)

    def switch_to(self, config: Config) -> None:
        """Another map or mode, with the same model. If that fails, all stays as it was."""
        self.close()
        try:
            self._open(config, is_same_run=config.map_path == self.config.map_path)
        except TerdnetError:
            self._open(self.config, is_same_run=True)
            raise

    @contextmanager
    def released(self) -> Iterator[None]:
        """Let go of the map so that it can be edited, and read it again afterwards."""
        self.close()
        try:
            yield
        finally:
            self._open(self.config, is_same_run=True)

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> "Patrol":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, config: Config, *, is_same_run: bool) -> None:
        if self.detector is None and config.mode != "map":
            self.detector = Detector(config)
        with ExitStack() as cleanup:
            self.map = cleanup.enter_context(closing(KeyframeMap(config, is_same_run=is_same_run)))
            self.events = cleanup.enter_context(closing(EventStore(config.events_file)))
            self.tracker = Tracker(self.events, config, lambda i: self.map.frame_of(i).image)
            if not (len(self.map) or is_same_run):  # Any events are of a map that was deleted.
                self.tracker.drop_all()
            self._comparer = None
            if self.detector and config.mode != "map":
                comparer = Comparer(self.map, self.detector, config.feature_cache)
                self._comparer = cleanup.enter_context(closing(comparer))
            self._cleanup = cleanup.pop_all()
        self.config, self.coverage = config, Coverage(self.map)
        self._recorder, self._fit = Recorder(self.map, config), MapFit()

    def _compare(
        self, comparer: Comparer, frame: Frame, matches: list[Match], stalled: str
    ) -> Result:
        self._recorder.end_stretch()
        result, look = comparer.compare(frame, matches)
        if result.match and result.status is not Status.NO_KEYFRAME:
            self._fit.add(result.match.keyframe_id, frame.stamp, look)
        if look is None:
            return replace(result, detail="; ".join(filter(None, (result.detail, self._fit.doubt))))
        if not stalled:
            self.coverage.add(look.keyframe_id)
        if doubt := self._doubt_about(frame) or self._fit.doubt:
            return replace(result, detail=f"no event can follow: {doubt}")
        if not look.pair.confirmed:
            return replace(result, detail="no event can follow: it does not fit its keyframe")
        with stage("events"):
            raised, cleared = self.tracker.update(look, partial(comparer.look_again, look, matches))
            in_view = tuple(track.event.id for track in self.tracker.showing(look))
        detail = stalled and f"no event can follow: {stalled}"
        return replace(result, detail=detail, raised=raised, cleared=cleared, in_view=in_view)

    def _record(self, frame: Frame) -> Result:
        if self.config.mode == "auto":
            if doubt := self._doubt_about(frame):
                return Result(frame.stamp, Status.NO_POSE, f"not recorded: {doubt}")
            if shown := self.tracker.within(frame):
                detail = f"not recorded while event {shown[0].event.id} is open and in view"
                return Result(frame.stamp, Status.NO_KEYFRAME, detail)
        match, is_new = self._recorder.record(frame)
        detail = "new keyframe" if is_new else "already covered"
        return Result(frame.stamp, Status.RECORDED, detail, match)

    def _doubt_about(self, frame: Frame) -> str:
        if frame.pose_sigma > self.config.max_pose_sigma:
            return f"the pose is unsure by {frame.pose_sigma:.2g} m, over max_pose_sigma"
        if frame.heading_sigma > self.config.max_heading_sigma:
            return f"the heading is unsure by {frame.heading_sigma:.0f}°, over max_heading_sigma"
        return ""


def find_keyframes(keyframes: KeyframeMap, frame: Frame, mode: str) -> Result | list[Match]:
    """Those that the frame may be compared with, none if it may be recorded, or why neither."""
    try:
        check_usable(frame.image)
    except UnusableImageError as error:
        return Result(frame.stamp, Status.UNUSABLE_IMAGE, str(error))
    if getattr(frame.pose, "shape", None) != (4, 4) or not are_rigid(frame.pose[None])[0]:
        return Result(
            frame.stamp, Status.NO_POSE, "the pose is not a rigid transform, as a 4x4 array"
        )
    matches = [] if mode == "map" else keyframes.move_to(frame.pose)
    if mode == "detect" and not matches:
        return Result(frame.stamp, Status.NO_KEYFRAME, "no keyframe is near this pose")
    return matches
