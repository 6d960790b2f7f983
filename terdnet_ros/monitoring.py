"""Whether a frame's inputs can be trusted, and whether it counts as an inspection."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

from terdnet_ros.config import Config
from terdnet_ros.events.coverage import Coverage
from terdnet_ros.events.observation import Observation
from terdnet_ros.events.points import Verdict
from terdnet_ros.events.tuning import TUNING as TRACKING
from terdnet_ros.frames import NANOSECONDS, Frame, Notice, Reason, Result, StampWatch, Status
from terdnet_ros.geometry.poses import is_within
from terdnet_ros.mapping.localisation import TUNING as LOCALISATION
from terdnet_ros.pose_check import PoseCheck


@dataclass(frozen=True)
class MonitoringTuning:
    judged_keyframes: int = 3  # A parked camera has one, however much changes before it.
    convincing_fits: int = 2  # Frames, once the map is in doubt. One may fit by chance.
    parked_s: float = 2.0  # With no further keyframe.
    min_seen_share: float = 0.5  # Of the view that zones leave, for a frame to inspect its place.
    max_hidden_share: float = 0.15


TUNING = MonitoringTuning()
_LOG = logging.getLogger(__name__)
Fault = tuple[Reason, str]


class Monitor:
    def __init__(self, coverage: Coverage, config: Config) -> None:
        self.config, self.coverage = config, coverage
        self.stamps, self.poses, self._consistency = StampWatch(), PoseCheck(), MapConsistency()
        self.verdict = Verdict.NOT_SEEN  # Of the last frame.
        self._said: set[str] = set()
        self._last: Frame | None = None

    def pose_fault(self, frame: Frame) -> Fault | None:
        if frame.pose_sigma > self.config.max_pose_sigma:
            return (
                Reason.UNSURE_POSE,
                f"the pose is unsure by {frame.pose_sigma:.2g} m, over max_pose_sigma",
            )
        if frame.heading_sigma > self.config.max_heading_sigma:
            words = f"the heading is unsure by {frame.heading_sigma:.0f}°, over max_heading_sigma"
            return Reason.UNSURE_POSE, words
        return self.poses.fault

    def assess(self, observation: Observation, *, is_tentative: bool) -> Fault | None:
        """Why no event can follow from a frame that was compared."""
        frame = observation.frame
        self._consistency.add(observation.keyframe_id, frame.stamp, fits=observation.fits)
        faults = {
            Reason.MAP_MISMATCH: self._consistency.fault,
            Reason.NOT_REGISTERED: "it does not fit its keyframe"
            * (not observation.pair.alignment.confirmed)
            or "it looks like a known place, but has the pose of another" * is_tentative,
            Reason.STALLED_STAMPS: self.stamps.fault,
        }
        return self.pose_fault(frame) or next((own for own in faults.items() if own[1]), None)

    def explain(self, failure: Result) -> Result:
        """A frame that could not be aligned counts against the map, which may be the cause."""
        if failure.status is Status.NOT_ALIGNED and failure.match:
            self._consistency.add(failure.match.keyframe_id, failure.stamp, fits=False)
        words = self._consistency.fault
        if fault := self.poses.fault or (words and (Reason.MAP_MISMATCH, words)):
            return replace(failure, detail=f"{failure.detail}; {fault[1]}", reason=fault[0])
        return failure

    def account_for(
        self, result: Result, observation: Observation | None, notices: Mapping[Notice, str]
    ) -> Result:
        """Adds it to the coverage, and gives it its notices."""
        self.verdict = Verdict.RECORDED if result.status is Status.RECORDED else Verdict.NOT_SEEN
        if result.match and result.status is not Status.RECORDED:
            if result.reason:
                obstacle = result.reason.value
            else:
                obstacle = self._obstacle(observation) if observation else result.status.value
            is_normal = observation is not None and not (observation.detections() or result.in_view)
            self.coverage.add(result.match.keyframe_id, result.stamp, obstacle, is_normal=is_normal)
            if observation and not (is_normal and obstacle) and not result.reason:
                self.verdict = Verdict.UNCHANGED if is_normal else Verdict.CHANGED
        notices = {**self.poses.notices, **notices}
        lasting: dict[Notice | Reason, str] = {**notices}  # type: ignore[dict-item]
        if result.reason in (Reason.WRONG_POSES, Reason.FROZEN_IMAGE, Reason.STALLED_STAMPS):
            lasting[result.reason] = f"{result.detail[:1].upper()}{result.detail[1:]}."
        for name, words in lasting.items():
            self.coverage.note_fault(name.value, words, result.stamp)
            if name.value not in self._said:
                self._said.add(name.value)
                _LOG.warning(words)
        return replace(result, notices=notices) if notices else result

    def _obstacle(self, observation: Observation) -> str:
        frame, last, pair = observation.frame, self._last, observation.pair
        self._last = frame
        if observation.hidden_share > TUNING.max_hidden_share:
            return "hidden"
        if pair.alignment.warp.to_keyframe.visible.mean() < TUNING.min_seen_share:
            return "little in view"
        if not observation.fits:
            return "poor fit"
        is_driving = (
            last is not None
            and frame.stamp - last.stamp < TRACKING.still_gap_s * NANOSECONDS
            and not is_within(frame.pose, last.pose, TRACKING.parked_m / 10, 1)
        )
        return "no calibration" if frame.has_pose and frame.camera is None and is_driving else ""


class MapConsistency:
    """Notices another site or floor, though it is built alike.

    One aisle can be aligned with another, so no single frame shows that. A stretch of the route
    does: in the right map, some frame is much like its keyframe or shows no change.
    """

    def __init__(self) -> None:
        self._fits: dict[int, int] = {}  # Frames, by keyframe, the latest last.
        self._last_arrival = self._last_stamp = 0
        self._is_under_way = self._is_doubted = False

    def add(self, keyframe_id: int, stamp: int, *, fits: bool) -> None:
        if abs(stamp - self._last_stamp) > LOCALISATION.break_s * NANOSECONDS:
            # It may be elsewhere.
            self._fits = {i: own for i, own in self._fits.items() if not own}
        if keyframe_id not in self._fits:
            self._last_arrival = stamp
        self._fits[keyframe_id] = self._fits.pop(keyframe_id, 0) + fits
        self._last_stamp = stamp
        if len(self._fits) > TUNING.judged_keyframes:
            del self._fits[next(iter(self._fits))]
        if len(self._fits) == TUNING.judged_keyframes and not any(self._fits.values()):
            self._is_doubted = True
        elif sum(self._fits.values()) >= TUNING.convincing_fits:
            self._is_doubted = False
        seconds = (stamp - self._last_arrival) / NANOSECONDS
        self._is_under_way = len(self._fits) > 1 and 0 <= seconds < TUNING.parked_s

    @property
    def fault(self) -> str:
        # A robot under way will soon have seen enough, so until then one keyframe must fit.
        is_early = len(self._fits) < TUNING.judged_keyframes and not self._is_under_way
        if not self._is_doubted and (is_early or any(self._fits.values())):
            return ""
        return (
            f"none of the last {len(self._fits)} keyframes fits, and if that lasts, the map is of "
            "another site or floor, or localisation is lost"
        )
