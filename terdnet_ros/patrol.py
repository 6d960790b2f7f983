"""Frame in, Result out. The live node and bag replay both run this."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache

from terdnet_ros.alignment.aligner import AlignedPair, Shot, align_pair
from terdnet_ros.config import AlignmentMethod, Config
from terdnet_ros.detection.detector import Detector
from terdnet_ros.detection.quality import check_usable
from terdnet_ros.detection.verification import Proposal
from terdnet_ros.editing import MapEditor
from terdnet_ros.errors import (
    InputError,
    MapError,
    NotAlignedError,
    TerdnetError,
    UnusableImageError,
)
from terdnet_ros.events.association import is_other_moment
from terdnet_ros.events.observation import Observation
from terdnet_ros.events.store import EventStore
from terdnet_ros.events.tracker import Tracker
from terdnet_ros.frames import Array, Change, Frame, Match, Reason, Result, Status
from terdnet_ros.geometry.poses import are_rigid
from terdnet_ros.geometry.view import View
from terdnet_ros.mapping.features import KeyframeFeatures
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.mapping.recorder import Recorder
from terdnet_ros.mapping.retrieval import Retriever
from terdnet_ros.monitoring import Monitor
from terdnet_ros.timing import stage

_SHRUNK_KEYFRAMES = 8


class Patrol:
    """Use it as a context manager, or call `close`, to let another process record."""

    config: Config
    monitor: Monitor

    def __init__(self, config: Config, detector: Detector | None = None) -> None:
        if not isinstance(config, Config) or not isinstance(detector, Detector | None):
            raise InputError('Patrol takes a Config, such as Config(map_path="my_map").')
        self.detector, self.events = detector, EventStore(config.events_file)
        try:
            self._open(config, is_same_run=False)
        except BaseException:
            self.events.close()
            raise

    @stage("match")
    def process(self, frame: Frame) -> Result:
        self.monitor.stamps.add(frame.stamp)
        if refusal := check_frame(frame):
            return refusal
        matches = [] if self.config.mode == "map" else self.retriever.find(frame)
        if not matches or (self.config.records and self.retriever.is_new_view(frame, matches)):
            return self._record(frame)
        self._recorder.end_session()

        match, pair = self._pairer.pair(frame, matches)
        if isinstance(pair, Result):
            return self.monitor.explain(pair)
        proposal = self._propose(match, pair)
        other = (
            self._pairer.complement(frame, pair, match, matches)
            if proposal.needs_whole_look
            else None
        )
        change = self._detector.verify(proposal, other)
        observation = self._observe(frame, match, pair, change)
        reason, detail = self.monitor.assess(observation)
        result = Result(
            frame.stamp,
            Status.COMPARED,
            detail,
            match,
            change,
            pair.keyframe.working,
            frame.image,
            reason=reason,
        )
        return result if reason else self._track(result, observation, matches)

    def load_ahead(self) -> None:
        """Encode the map's keyframes now, as many as the cache holds."""
        if self.config.mode != "map":
            self._features.fill()

    def retune(self, config: Config) -> None:
        """Take on new values of the settings in `config.TUNABLE`."""
        self.config = self.tracker.config = self.monitor.config = config
        if self.detector:
            self.detector.retune(config)

    def switch_to(self, config: Config) -> None:
        """Another map or mode, with the same model. If that fails, all stays as it was."""
        old, events = self.config, self.events
        self.map.close()
        if config.events_file != old.events_file:
            self.events = EventStore(config.events_file)
        try:
            self._open(config, is_same_run=config.map_path == old.map_path)
        except TerdnetError:
            events, self.events = self.events, events
            self._open(old, is_same_run=True)
            raise
        finally:
            if events is not self.events:
                events.close()

    @contextmanager
    def editing(self) -> Iterator[MapEditor]:
        """Edits act on the open map. The run goes on with its coverage and its evidence."""
        try:
            yield MapEditor(self.map.store, self.events, self.config)
        finally:
            self.map.reload()
            self.tracker.reload()
            self.monitor.coverage.recount()

    def close(self) -> None:
        self.map.close()
        self.events.close()

    def __enter__(self) -> "Patrol":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, config: Config, *, is_same_run: bool) -> None:
        if self.detector is None and config.mode != "map":
            self.detector = Detector(config)
        with ExitStack() as cleanup:
            self.map = cleanup.enter_context(closing(KeyframeMap(config, is_same_run=is_same_run)))
            self.tracker, self.retriever = Tracker(self.events, config), Retriever(self.map, config)
            if not (len(self.map) or is_same_run):  # Any events are of a map that was deleted.
                self.tracker.drop_all()
            if self.detector and config.mode != "map":
                self._detector, engine = self.detector, self.detector.engine
                self._pairer = Pairer(self.retriever, config.alignment, engine.shrink)
                self._features = KeyframeFeatures(self.map, engine, config.feature_cache)
            cleanup.pop_all()
        self.config, self.monitor = config, Monitor(self.map, config)
        self._recorder = Recorder(self.map, self.retriever.visit, config)

    def _propose(self, match: Match, pair: AlignedPair) -> Proposal:
        keyframe = self._features.load(match.keyframe_id, pair.keyframe.working)
        return self._detector.propose(keyframe, pair)

    @stage("events")
    def _observe(
        self, frame: Frame, match: Match, pair: AlignedPair, change: Change
    ) -> Observation:
        keyframe_stamp = self.map.keyframes[match.keyframe_id].stamp
        return Observation.from_change(frame, match.keyframe_id, keyframe_stamp, pair, change)

    @stage("events")
    def _track(self, result: Result, observation: Observation, matches: list[Match]) -> Result:
        if self.tracker.takes_up(observation):
            candidates, witness = self.tracker.associate(observation), None
            if self.tracker.needs_witness(candidates):
                witness = self._witness(observation, matches)
            raised, cleared = self.tracker.update(observation, candidates, witness)
            result = replace(result, raised=raised, cleared=cleared)
        return replace(result, in_view=tuple(t.event.id for t in self.tracker.showing(observation)))

    def _witness(self, observation: Observation, matches: list[Match]) -> Observation | None:
        """The same frame against a keyframe of another moment, which has other passers-by."""
        stamps = {match: self.map.keyframes[match.keyframe_id].stamp for match in matches}
        if others := [m for m in matches if is_other_moment(stamps[m], observation.keyframe_stamp)]:
            match, pair = self._pairer.pair(observation.frame, others)
            if isinstance(pair, AlignedPair):
                change = self._detector.verify(self._propose(match, pair))
                return self._observe(observation.frame, match, pair, change)
        return None

    def _record(self, frame: Frame) -> Result:
        if self.config.mode == "detect":
            return Result(frame.stamp, Status.NO_KEYFRAME, self.retriever.why_none(frame))
        if self.config.mode == "auto":
            if unsure := self.monitor.unsure_pose(frame):
                return Result(
                    frame.stamp,
                    Status.NO_POSE,
                    f"not recorded: {unsure}",
                    reason=Reason.UNSURE_POSE,
                )
            if shown := self.tracker.within(frame):
                detail = f"not recorded while event {shown[0].event.id} is open and in view"
                return Result(frame.stamp, Status.NO_KEYFRAME, detail, reason=Reason.OPEN_EVENT)
        match, is_new = self._recorder.record(frame)
        detail = "new keyframe" if is_new else "already covered"
        return Result(frame.stamp, Status.RECORDED, detail, match)


class Pairer:
    """Aligns a frame with the best of its keyframes, and leaves out the ignored zones."""

    def __init__(
        self, retriever: Retriever, method: AlignmentMethod, shrink: Callable[[Array], Array]
    ) -> None:
        self._retriever, self._method, self._shrink = retriever, method, shrink
        self._keyframe = lru_cache(_SHRUNK_KEYFRAMES)(self._load)

    def pair(self, frame: Frame, matches: list[Match]) -> tuple[Match, AlignedPair | Result]:
        """The pair, or a result that says why there is none."""
        with stage("align"):
            live = Shot(frame.image, self._shrink(frame.image), View.from_frame(frame))
        for match in self._retriever.rank(live.view, matches):
            try:
                return match, self._aligned(frame, live, match)
            except NotAlignedError as error:
                failure = Result(frame.stamp, Status.NOT_ALIGNED, str(error), match)
            except MapError as error:
                return match, Result(
                    frame.stamp,
                    Status.NO_KEYFRAME,
                    str(error),
                    match,
                    reason=Reason.DAMAGED_KEYFRAME,
                )
            except UnusableImageError as error:
                return match, Result(
                    frame.stamp, Status.UNUSABLE_IMAGE, str(error), match, reason=Reason.IGNORED
                )
        return match, failure

    def complement(
        self, frame: Frame, pair: AlignedPair, match: Match, matches: list[Match]
    ) -> AlignedPair | None:
        """The frame with a second keyframe, if one shows much of what the first does not."""
        unseen = ~pair.alignment.warp.to_keyframe.visible
        if second := self._retriever.showing(pair.live.view, unseen, match, matches):
            with suppress(NotAlignedError, MapError, UnusableImageError):
                other = self._aligned(frame, pair.live, second)
                return other if other.alignment.confirmed else None
        return None

    @stage("align")
    def _aligned(self, frame: Frame, live: Shot, match: Match) -> AlignedPair:
        keyframe, same_view = (
            self._keyframe(match.keyframe_id),
            self._retriever.is_same_view(live.view, match),
        )
        pair = align_pair(keyframe, live, self._method, same_view=same_view)
        poses = self._retriever.map.poses[match.keyframe_id], frame.pose
        return self._retriever.map.zones.applied(pair, poses, match.keyframe_id)

    @stage("keyframe")
    def _load(self, keyframe_id: int) -> Shot:
        image = self._retriever.map.load(keyframe_id).image
        return Shot(image, self._shrink(image), self._retriever.view(keyframe_id))


def check_frame(frame: Frame) -> Result | None:
    """Why it can be neither compared nor recorded, if so."""
    try:
        check_usable(frame.image)
    except UnusableImageError as error:
        return Result(frame.stamp, Status.UNUSABLE_IMAGE, str(error))
    if getattr(frame.pose, "shape", None) != (4, 4) or not are_rigid(frame.pose[None])[0]:
        return Result(
            frame.stamp, Status.NO_POSE, "the pose is not a rigid transform, as a 4x4 array"
        )
    return None
