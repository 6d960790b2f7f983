"""What a run knows of itself: what it has inspected, and whether its inputs can be trusted."""

from dataclasses import dataclass, replace

from terdnet_ros.config import Config
from terdnet_ros.events.observation import Observation
from terdnet_ros.frames import NANOSECONDS, Array, Frame, Reason, Result, StampWatch, Status
from terdnet_ros.mapping.keyframe_map import KeyframeMap


@dataclass(frozen=True)
class ConsistencyTuning:
    good_similarity: float = 0.55  # Rooms that are built alike reach about 0.5.
    quiet_share: float = 0.02  # Of the compared pixels.
    min_keyframes: int = 4  # A parked camera has one, however much changes before it.
    remembered_keyframes: int = 20
    fitting_share: float = 0.2
    parked_s: float = 2.0  # With no further keyframe.


TUNING = ConsistencyTuning()


class Monitor:
    def __init__(self, keyframes: KeyframeMap, config: Config) -> None:
        self.config, self.coverage = config, Coverage(keyframes)
        self.stamps, self._consistency = StampWatch(), MapConsistency()

    def assess(self, observation: Observation) -> tuple[Reason | None, str]:
        """Why no event can follow from a frame that was compared, as a field and in words."""
        frame = observation.frame
        self._consistency.add(observation.keyframe_id, frame.stamp, fits=_fits(observation))
        if not self.stamps.fault:
            self.coverage.add(observation.keyframe_id)
        faults = {
            Reason.UNSURE_POSE: self.unsure_pose(frame),
            Reason.MAP_MISMATCH: self._consistency.fault,
            Reason.NOT_REGISTERED: "it does not fit its keyframe"
            * (not observation.pair.alignment.confirmed),
            Reason.STALLED_STAMPS: self.stamps.fault,
        }
        reason = next((reason for reason, fault in faults.items() if fault), None)
        return reason, f"no event can follow: {faults[reason]}" if reason else ""

    def explain(self, failure: Result) -> Result:
        """A frame that could not be aligned counts against the map, which may be the cause."""
        if failure.status is Status.NOT_ALIGNED and failure.match:
            self._consistency.add(failure.match.keyframe_id, failure.stamp, fits=False)
        if fault := self._consistency.fault:
            return replace(failure, detail=f"{failure.detail}; {fault}", reason=Reason.MAP_MISMATCH)
        return failure

    def unsure_pose(self, frame: Frame) -> str:
        if frame.pose_sigma > self.config.max_pose_sigma:
            return f"the pose is unsure by {frame.pose_sigma:.2g} m, over max_pose_sigma"
        if frame.heading_sigma > self.config.max_heading_sigma:
            return f"the heading is unsure by {frame.heading_sigma:.0f}°, over max_heading_sigma"
        return ""


class Coverage:
    """A comparison checks its keyframe, and those close to that one."""

    def __init__(self, keyframes: KeyframeMap) -> None:
        self._map = keyframes
        self._compared: dict[int, tuple[Array, float | None]] = {}  # Pose and zoom, by keyframe.
        self.checked: set[int] = set()

    def add(self, keyframe_id: int) -> None:
        if keyframe_id not in self._compared:
            view = self._map.poses[keyframe_id], self._map.keyframes[keyframe_id].zoom
            self._compared[keyframe_id] = view
            self.checked |= {match.keyframe_id for match in self._map.close_to(*view)}

    def recount(self) -> None:
        """After an edit. A keyframe that replaced a checked one is checked too."""
        views = self._compared.values()
        self.checked = {match.keyframe_id for view in views for match in self._map.close_to(*view)}

    def poses(self) -> dict[int, Array]:
        return self._map.poses.copy()  # Another thread may be recording.

    @property
    def percent(self) -> float:
        return 100 * len(self.checked) / max(len(self._map), 1)


class MapConsistency:
    """Notices a map of another site, or one from before SLAM was redone.

    One aisle can be aligned with another, so no single frame shows that. A stretch of the route
    does: in the right map, most frames are much like their keyframes or show no change.
    """

    def __init__(self) -> None:
        self._fits: dict[int, bool] = {}  # By keyframe, the latest last.
        self._last_arrival = 0
        self._is_under_way = False

    def add(self, keyframe_id: int, stamp: int, *, fits: bool) -> None:
        if keyframe_id not in self._fits:
            self._last_arrival = stamp
        self._fits[keyframe_id] = self._fits.pop(keyframe_id, False) or fits
        if len(self._fits) > TUNING.remembered_keyframes:
            del self._fits[next(iter(self._fits))]
        seconds = (stamp - self._last_arrival) / NANOSECONDS
        self._is_under_way = len(self._fits) > 1 and 0 <= seconds < TUNING.parked_s

    @property
    def fault(self) -> str:
        count, fitting = len(self._fits), sum(self._fits.values())
        # A robot under way will soon have seen enough, so until then one keyframe must fit.
        is_early = count < TUNING.min_keyframes and not self._is_under_way
        if is_early or fitting >= TUNING.fitting_share * count:
            return ""
        return (
            f"only {fitting} of the last {count} keyframes fit, and if that lasts, the map is of "
            "another site or from before SLAM was redone, or localisation is lost"
        )


def _fits(observation: Observation) -> bool:
    pair = observation.pair
    is_quiet = bool((observation.mask > 0).mean() < TUNING.quiet_share * pair.valid.mean())
    return pair.alignment.similarity >= TUNING.good_similarity or (
        pair.alignment.confirmed and is_quiet
    )
