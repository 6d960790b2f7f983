"""Frame in, Result out. The live node and bag replay both run this."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from terdnet_ros.alignment.aligner import AlignedPair
from terdnet_ros.config import Config
from terdnet_ros.detection.detector import Detector
from terdnet_ros.detection.postprocess import is_repeat
from terdnet_ros.detection.quality import check_usable
from terdnet_ros.detection.verification import Proposal
from terdnet_ros.editing import MapEditor
from terdnet_ros.errors import InputError, TerdnetError, UnusableImageError
from terdnet_ros.events.association import is_other_moment
from terdnet_ros.events.coverage import Coverage
from terdnet_ros.events.image_tracker import ImageTracker
from terdnet_ros.events.map_tracker import MapTracker
from terdnet_ros.events.observation import Observation
from terdnet_ros.events.points import InspectionPoints
from terdnet_ros.events.screening import LensWatch, screened
from terdnet_ros.events.stills import Stills
from terdnet_ros.events.store import EventStore
from terdnet_ros.events.tracker import News
from terdnet_ros.frames import NO_POSE, Change, Frame, Match, Notice, Reason, Result, Status
from terdnet_ros.geometry.poses import are_rigid
from terdnet_ros.mapping.features import KeyframeFeatures
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.mapping.localisation import Fix, Localiser
from terdnet_ros.mapping.pairing import Pairer
from terdnet_ros.mapping.places import PlaceIndex
from terdnet_ros.mapping.recorder import Recorder
from terdnet_ros.mapping.retrieval import Retriever
from terdnet_ros.monitoring import Monitor
from terdnet_ros.runtime.cpu import one_blas_thread
from terdnet_ros.timing import stage

_DIRTY = "Something moves with the camera, and raises no event. Clean the lens."


class Patrol:
    """Use it as a context manager, or call `close`, to let another process record."""

    config: Config
    monitor: Monitor
    _answered: tuple[Proposal, Change] | None

    def __init__(self, config: Config, detector: Detector | None = None) -> None:
        if not isinstance(config, Config) or not isinstance(detector, Detector | None):
            raise InputError('Patrol takes a Config, such as Config(map_path="my_map").')
        self.detector, self.events = detector, EventStore(config.events_file)
        try:
            self._open(config, is_same_run=False)
        except BaseException:
            self.events.close()
            raise

    @one_blas_thread()
    @stage("match")
    def process(self, frame: Frame) -> Result:
        self.monitor.stamps.add(frame.stamp)
        if refusal := check_frame(frame, use_pose=self.uses_poses):
            return self._finished(refusal)
        frame = self._checked(frame)
        fix = self.localiser.locate(frame) if self.localiser else None
        if fix is None or self.config.mode == "map" or self._is_unknown(fix):
            return self._finished(self._record(frame, fix))
        if frame.has_pose or isinstance(fix.pair, AlignedPair):
            self._recorder.end_session()

        pair = self._pairer.without_zones(fix.frame, fix.match, fix.pair)
        if isinstance(pair, Result):
            return self._finished(self.monitor.explain(pair))
        proposal, change = self._compare(fix, pair)
        observation = self._observe(fix.frame, fix.match, proposal, change)
        result = Result(
            frame.stamp, Status.COMPARED, "", fix.match, change, pair.keyframe.working, frame.image
        )
        if fault := self.monitor.assess(observation, is_tentative=self._is_tentative):
            result = replace(result, detail=f"no event can follow: {fault[1]}", reason=fault[0])
            fits_badly = fault[0] in (Reason.MAP_MISMATCH, Reason.NOT_REGISTERED)
            return self._finished(
                result, observation if fits_badly and not self._is_tentative else None
            )
        return self._finished(*self._track(result, observation, fix.matches))

    @one_blas_thread()
    def locate(self, frame: Frame) -> None:
        """Only find its place, so that `realign` may go by it."""
        if self.localiser and not check_frame(frame, use_pose=self.uses_poses):
            self.localiser.locate(self._checked(frame))

    def finish(self) -> News:
        """Say that no frame will follow for now, so that a last still may raise its events."""
        news = self._conclude(self._stills.release())
        self.monitor.coverage.write()
        return news

    def load_ahead(self) -> None:
        """Encode the map's keyframes now, as many as the cache holds."""
        if self.localiser:
            self._features.fill()
            self.places.describe()

    def retune(self, config: Config) -> None:
        """Take on new values of the settings in `config.TUNABLE`."""
        self.config = self.tracker.config = self.monitor.config = config
        if self.detector:
            self.detector.retune(config)
        self._answered = None

    def switch_to(self, config: Config) -> None:
        """Another map or mode, with the same model. If that fails, all stays as it was."""
        old, events = self.config, self.events
        self.finish()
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
        move = self.map.store.move
        self.monitor.coverage.write()
        try:
            yield MapEditor(self.map.store, self.events, self.config)
        finally:
            self.map.reload()
            self.tracker.reload()
            self.monitor.coverage.recount()
            if self.localiser and (move != self.map.store.move).any():
                self.localiser.reset()
                self.tracker.forget()
                self._stills.release()

    def realign(self) -> str:
        """Move the map into the frame of the poses that this run has been given."""
        if not (self.localiser and self.uses_poses):
            raise InputError("Realigning needs poses, and a mode that compares.")
        transform, errors = self.localiser.realignment()
        with self.editing() as editor:
            return editor.realign(transform, errors)

    @property
    def points(self) -> InspectionPoints:
        return InspectionPoints(self.events, self.config)

    def close(self) -> None:
        with closing(self.events), closing(self.map):
            self.finish()

    def __enter__(self) -> "Patrol":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, config: Config, *, is_same_run: bool) -> None:
        with ExitStack() as cleanup:
            self.map = cleanup.enter_context(closing(KeyframeMap(config, is_same_run=is_same_run)))
            self.events.keyframes, self.uses_poses = (
                self.map.store,
                config.use_pose and self.map.has_poses,
            )
            self.retriever, self.localiser = Retriever(self.map, config), None
            # Without poses, only their looks tell which places a map already has.
            if config.mode != "map" or (len(self.map) and not self.uses_poses):
                self._detector = self.detector = self.detector or Detector(config)
                engine = self.detector.engine
                self._pairer = Pairer(self.retriever, config.alignment, engine.shrink)
                self._features = KeyframeFeatures(self.map, engine, config.feature_cache)
                self.places = PlaceIndex(self.map, engine)
                self.localiser = Localiser(self.retriever, self._pairer, self.places, config)
                if not self.uses_poses:
                    self.places.describe()
            kind = MapTracker if self.uses_poses else ImageTracker
            self.tracker, coverage = (
                kind(self.events, self.map, self.detector, config),
                Coverage(self.map, self.events),
            )
            if not (len(self.map) or is_same_run):  # What is stored is of a map that was deleted.
                self.tracker.drop_all()
                coverage.forget_all()
            cleanup.pop_all()
        self.config, self.monitor = config, Monitor(coverage, config)
        self._recorder = Recorder(self.map, self.retriever.visit, config)
        self._stills, self._lens, self._answered = Stills(), LensWatch(), None

    @stage("poses")
    def _checked(self, frame: Frame) -> Frame:
        """With its pose as the images say that it is meant. This run's keyframes follow suit."""
        if not self.uses_poses:
            return replace(frame, pose=NO_POSE, pose_sigma=0, heading_sigma=0)
        check, before = self.monitor.poses, self.monitor.poses.fault
        if check.add(frame):
            self._recorder.mend(check.corrected)
            self.tracker.forget()
            if self.localiser:
                self.localiser.reset()
        if check.fault and not before:
            self._recorder.take_back(
                self._recorder.recorded_since(check.doubtful_since), check.fault[0].value
            )
        self._reported = frame.pose
        return replace(frame, pose=check.corrected(frame.stamp, frame.pose))

    @property
    def _is_tentative(self) -> bool:
        return self.localiser is not None and self.localiser.is_tentative

    def _is_unknown(self, fix: Fix) -> bool:
        """Without a pose, only the images say that the map has this place."""
        may_record = self.config.records and not self.map.has_poses
        return (
            may_record and isinstance(fix.pair, Result) and self._recorder.has_left(fix.frame.stamp)
        )

    def _compare(self, fix: Fix, pair: AlignedPair) -> tuple[Proposal, Change]:
        """A parked camera's last answer holds until any part of its picture differs."""
        if self._answered and is_repeat(self._answered[0].pair, pair):
            return replace(self._answered[0], pair=pair), self._answered[1]
        proposal, other = self._propose(fix.match, pair), None
        if proposal.window:
            other = self._pairer.complement(fix.frame, pair, fix.match, fix.matches)
        self._answered = proposal, self._detector.verify(proposal, other)
        return self._answered

    def _propose(self, match: Match, pair: AlignedPair) -> Proposal:
        keyframe = self._features.load(match.keyframe_id, pair.keyframe.working)
        return self._detector.propose(keyframe, pair)

    @stage("events")
    def _observe(
        self, frame: Frame, match: Match, proposal: Proposal, change: Change
    ) -> Observation:
        keyframe_stamp = self.map.keyframes[match.keyframe_id].stamp
        observation = Observation.from_change(
            frame, match.keyframe_id, keyframe_stamp, proposal.pair, change
        )
        seeks_people = change.regions and self.config.ignore_people
        return screened(observation, self._detector.people(proposal) if seeks_people else None)

    @stage("events")
    def _track(
        self, result: Result, observation: Observation, matches: list[Match]
    ) -> tuple[Result, Observation]:
        if self.tracker.takes_up(observation):
            observation = self._lens.screen(observation)
            witness = (
                self._witness(observation, matches)
                if self.tracker.needs_witness(observation)
                else None
            )
            result = replace(result, **self.tracker.update(observation, witness)._asdict())
        in_view = tuple(track.event.id for track in self.tracker.showing(observation))
        return replace(result, in_view=in_view), observation

    def _witness(self, observation: Observation, matches: list[Match]) -> Observation | None:
        """The same frame against a keyframe of another moment, which has other passers-by."""
        stamps = {match: self.map.keyframes[match.keyframe_id].stamp for match in matches}
        if others := [m for m in matches if is_other_moment(stamps[m], observation.keyframe_stamp)]:
            match, pair = self._pairer.pair(observation.frame, others)
            if isinstance(pair, AlignedPair):
                proposal = self._propose(match, pair)
                return self._observe(
                    observation.frame, match, proposal, self._detector.verify(proposal)
                )
        return None

    @stage("events")
    def _finished(self, result: Result, observation: Observation | None = None) -> Result:
        """`observation` is of a frame that could serve as a still."""
        own = observation.keyframe_id if observation else None
        # Without poses, the keyframe of a quick turn may have no neighbour either.
        is_still = (
            observation
            and own
            and self.map.is_waypoint(own)
            and (self.uses_poses or observation.is_registered)
        )
        late = self._conclude(
            self._stills.add(result.stamp, observation, own if is_still else None)
        )
        result = replace(
            result, raised=late.raised + result.raised, cleared=late.cleared + result.cleared
        )
        notices = {Notice.DIRTY_LENS: _DIRTY} if self._lens.is_dirty else {}
        if self.localiser and self.localiser.has_moved and (moved := self.localiser.moved_by):
            self._recorder.take_back(self.localiser.unvouched, Notice.MAP_MOVED.value)
            notices[Notice.MAP_MOVED] = (
                "Known places turn up {:.1f} m and {:.0f}° from their poses. The images correct "
                "that, but no new place is recorded. If SLAM was redone, "
                "run `terdnet map realign`."
            ).format(*moved)
        return self.monitor.account_for(result, observation, notices)

    def _conclude(self, stills: list[Observation]) -> News:
        news = [self.tracker.conclude(still) for still in stills]
        return News(*(sum(part, ()) for part in zip(*news, strict=True)))

    def _record(self, frame: Frame, fix: Fix | None) -> Result:
        stamp, mode = frame.stamp, self.config.mode
        known = (
            fix and isinstance(fix.pair, AlignedPair) and self.map.keyframes[fix.match.keyframe_id]
        )
        if fix and known and known.session.appearance == self.config.appearance:
            self._recorder.end_session()
            return Result(stamp, Status.RECORDED, "already covered", fix.match)
        fault = self.monitor.pose_fault(frame) if mode == "auto" else self.monitor.poses.fault
        if fault:
            return Result(
                stamp,
                Status.NO_POSE,
                "not recorded: " * self.config.records + fault[1],
                reason=fault[0],
            )
        if self.localiser and self.localiser.moved_by:
            detail = "no keyframe is near, and none is recorded while the map frame has moved"
            return Result(stamp, Status.NO_KEYFRAME, detail, reason=Reason.MAP_MOVED)
        if mode == "detect" or self.uses_poses != self.map.has_poses:
            return Result(stamp, Status.NO_KEYFRAME, self.retriever.why_none(frame))
        if mode == "auto" and (shown := self.tracker.within(frame)):
            detail = f"not recorded while event {shown[0].event.id} is open and in view"
            return Result(stamp, Status.NO_KEYFRAME, detail, reason=Reason.OPEN_EVENT)
        match, is_new = self._recorder.record(frame)
        if is_new and self.uses_poses:
            self._recorder.remember(match.keyframe_id, self._reported)
            if self.localiser:
                self.localiser.note_recorded(match.keyframe_id)
        return Result(
            stamp, Status.RECORDED, "new keyframe" if is_new else "already covered", match
        )


def check_frame(frame: Frame, *, use_pose: bool = True) -> Result | None:
    """Why it can be neither compared nor recorded, if so."""
    try:
        check_usable(frame.image)
    except UnusableImageError as error:
        return Result(frame.stamp, Status.UNUSABLE_IMAGE, str(error))
    if use_pose and (
        getattr(frame.pose, "shape", None) != (4, 4) or not are_rigid(frame.pose[None])[0]
    ):
        detail = (
            "the pose is not a rigid transform, as a 4x4 array; with none, set use_pose to false"
        )
        return Result(frame.stamp, Status.NO_POSE, detail)
    return None
