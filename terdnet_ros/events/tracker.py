"""What following events has in common, with poses and without."""

from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from terdnet_ros.config import Config
from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import NotAlignedError
from terdnet_ros.events.observation import Detection, Observation
from terdnet_ros.events.screening import screened
from terdnet_ros.events.store import EventStore, Snapshot
from terdnet_ros.events.track import Track
from terdnet_ros.events.tuning import TUNING
from terdnet_ros.frames import NANOSECONDS, NO_POSE, Array, Event, Frame, State
from terdnet_ros.geometry.poses import offsets
from terdnet_ros.mapping.keyframe_map import KeyframeMap

_SNAPSHOTS = 40  # For each event.


class News(NamedTuple):
    raised: tuple[Event, ...] = ()
    cleared: tuple[Event, ...] = ()

    @classmethod
    def from_events(cls, raised: Iterable[Event | None], cleared: Iterable[Event | None]) -> "News":
        return cls(tuple(filter(None, raised)), tuple(filter(None, cleared)))


class Tracker(ABC):
    def __init__(
        self, store: EventStore, keyframes: KeyframeMap, detector: Detector | None, config: Config
    ) -> None:
        self._store, self._map, self._detector, self.config = store, keyframes, detector, config
        self._window: deque[Observation] = deque(maxlen=TUNING.max_observations)
        self._missed: dict[int, list[int]] = defaultdict(list)  # Stamps, by event.
        self._vouched: dict[int, int] = {}  # When each was last found to be as in its pictures.
        self.reload()

    def reload(self) -> None:
        """After an edit, which may have ended some events."""
        self.tracks = {track.event.id: track for track in self._store.tracks(State.OPEN)}

    def drop_all(self) -> None:
        while self.tracks:
            self._store.end(self.tracks.popitem()[1], State.IGNORED)

    def forget(self) -> None:
        """The evidence so far."""
        self._window.clear()
        self._missed.clear()
        self._vouched.clear()

    def takes_up(self, observation: Observation) -> bool:
        """A fast camera is thinned out, so that the window spans the same time at any rate."""
        window, stamp = self._window, observation.frame.stamp
        if window and stamp < window[-1].frame.stamp:  # A bag that loops.
            self.forget()
        while len(window) > TUNING.min_observations and stamp - window[0].frame.stamp > self._span:
            window.popleft()
        return (
            not window
            or stamp - window[-1].frame.stamp >= self._span / TUNING.observations_per_window
        )

    @abstractmethod
    def update(self, observation: Observation, witness: Observation | None = None) -> News:
        """`witness` is the same frame against a keyframe of another moment."""

    @abstractmethod
    def conclude(self, still: Observation) -> News:
        """No more evidence will come for what it shows, so whatever nothing refutes counts."""

    @abstractmethod
    def showing(self, observation: Observation) -> list[Track]:
        """The open events that this observation flags."""

    def needs_witness(self, observation: Observation) -> bool:
        return False

    def within(self, frame: Frame) -> list[Track]:
        """The open events that a frame at a new place should have in its picture."""
        return []

    @property
    def _span(self) -> float:
        seconds = max(TUNING.window_s, TUNING.window_confirm_times * self.config.confirm_time)
        return seconds * NANOSECONDS

    def _add(self, track: Track, detections: list[Detection]) -> Track:
        track = self._store.add(track)
        self.tracks[track.event.id] = track
        self._vouched[track.event.id] = detections[-1].observation.frame.stamp
        for detection in detections:
            self._keep_snapshot(track, detection.observation)
        return track

    def _renew(self, old: Event, track: Track, stamp: int) -> Track:
        """It stays the same event, however it is now described."""
        times = {"first_seen": old.first_seen, "confirmed": old.confirmed}
        event = replace(track.event, id=old.id, last_seen=max(stamp, old.last_seen), **times)  # type: ignore[arg-type]
        self.tracks[old.id] = self._store.update(replace(track, event=event))
        return self.tracks[old.id]

    def _end(self, track: Track, state: State, stamp: int | None = None) -> Event:
        for known in (self.tracks, self._missed, self._vouched):
            known.pop(track.event.id, None)
        return self._store.end(track, state, stamp)

    def _is_news(self, track: Track, detections: list[Detection]) -> bool:
        """Whether what stands at an open event's place differs from that event's own picture."""
        event_id, (observation, _) = track.event.id, detections[-1]
        frame, since = observation.frame, detections[0].observation.frame.stamp
        if self._is_vouched(event_id, frame.stamp, TUNING.recheck_s * NANOSECONDS):
            return False
        stamps, poses = self._store.snapshot_poses(event_id)
        reaches = np.max(
            np.transpose(offsets(poses, self._pose_of(observation))) / TUNING.snapshot_limits,
            axis=1,
        )
        usable = [
            (r, s) for r, s in zip(reaches.tolist(), stamps, strict=True) if r <= 1 and s < since
        ]
        if usable and self._differs(
            self._store.snapshots(event_id, min(usable)[1])[0].frame, detections[-1]
        ):
            return True
        self._vouched[event_id] = frame.stamp
        return False

    def _differs(self, before: Frame, detection: Detection) -> bool:
        assert self._detector
        frame = detection.observation.frame
        before = before if frame.has_pose else replace(before, pose=NO_POSE)
        try:
            proposal = self._detector.propose_for(before, frame, same_view=False)
        except NotAlignedError:
            return False
        other = Observation.from_change(frame, 0, 0, proposal.pair, self._detector.verify(proposal))
        people = self._detector.people(proposal) if self.config.ignore_people else None
        return bool(
            np.mean(screened(other, people).labels[detection.inside] > 0) > TUNING.news_share
        )

    def _is_vouched(self, event_id: int, stamp: int, nanoseconds: float) -> bool:
        return event_id in self._vouched and abs(stamp - self._vouched[event_id]) <= nanoseconds

    def _pose_of(self, observation: Observation) -> Array:
        frame = observation.frame
        return (
            frame.pose
            if frame.has_pose
            else self._map.poses.get(observation.keyframe_id, np.eye(4))
        )

    def _keep_snapshot(self, track: Track, observation: Observation) -> None:
        frame = replace(observation.frame, pose=self._pose_of(observation))
        if not self._is_vouched(track.event.id, frame.stamp, self._span):
            return
        metres, degrees = offsets(self._store.snapshot_poses(track.event.id)[1], frame.pose)
        is_apart = (metres > self.config.keyframe_distance) | (degrees > self.config.keyframe_angle)
        if len(metres) < _SNAPSHOTS and is_apart.all():
            before = observation.keyframe_as_live(full_size=False)
            snapshot = Snapshot(observation.keyframe_id, frame, before, observation.mask)
            self._store.add_snapshot(track.event.id, snapshot)
