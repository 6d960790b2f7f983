"""Raising, following and clearing events, frame by frame."""

import math
from collections import defaultdict, deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from terdnet_ros.config import Config
from terdnet_ros.events.association import (
    Evidence,
    is_convincing,
    lasts,
    rests_on_one_moment,
    weigh,
)
from terdnet_ros.events.observation import Detection, Observation
from terdnet_ros.events.store import EventStore, Snapshot
from terdnet_ros.events.track import Shape, Track, describe_change
from terdnet_ros.events.tuning import TUNING
from terdnet_ros.frames import NANOSECONDS, Array, Event, Frame, Located, State
from terdnet_ros.geometry.poses import offsets
from terdnet_ros.geometry.view import View

_SNAPSHOTS = 40  # For each event.
_PRECISION = {Located.GUESSED: 0, Located.TRIANGULATED: 1, Located.DEPTH: 2}
Events = tuple[Event, ...]


class Candidate(NamedTuple):
    """A detection that has stayed in place for long enough."""

    shape: Shape
    evidence: Evidence


class Tracker:
    def __init__(self, store: EventStore, config: Config) -> None:
        self._store, self.config = store, config
        self._window: deque[Observation] = deque(maxlen=TUNING.max_observations)
        self._witness: Observation | None = None
        self._last_detections: dict[int, Detection] = {}  # By event, while in the window.
        self._missed: dict[int, list[int]] = defaultdict(list)  # Stamps, by event.
        self.reload()

    def reload(self) -> None:
        """After an edit, which may have ended some events."""
        self.tracks = {track.event.id: track for track in self._store.tracks(State.OPEN)}

    def drop_all(self) -> None:
        while self.tracks:
            self._store.end(self.tracks.popitem()[1], State.IGNORED)

    def showing(self, observation: Observation) -> list[Track]:
        """The open events that this observation flags."""
        near = self._near(observation.position)
        return [t for t in near if t.share_flagged_in(observation) >= TUNING.showing_share]

    def within(self, frame: Frame) -> list[Track]:
        """The open events that a frame should have in its picture."""
        if not (near := self._near(frame.pose[:3, 3])):
            return []
        view = View.from_frame(frame)
        return [track for track in near if track.box.seen_in(view, frame.pose).any()]

    def takes_up(self, observation: Observation) -> bool:
        """A fast camera is thinned out, so that the window spans the same time at any rate."""
        window, stamp = self._window, observation.frame.stamp
        seconds = max(TUNING.window_s, TUNING.window_confirm_times * self.config.confirm_time)
        span = seconds * NANOSECONDS
        if window and stamp < window[-1].frame.stamp:  # A bag that loops.
            window.clear()
            self._missed.clear()
            self._witness = None
        while len(window) > TUNING.min_observations and stamp - window[0].frame.stamp > span:
            window.popleft()
        return not window or stamp - window[-1].frame.stamp >= span / TUNING.observations_per_window

    def associate(self, observation: Observation) -> list[Candidate]:
        detections = observation.detections()[: TUNING.max_detections]
        weighed = (weigh(detection, self._window) for detection in detections)
        convincing = (e for e in weighed if is_convincing(e, self.config.confirm_time))
        return [Candidate(Shape.from_evidence(evidence), evidence) for evidence in convincing]

    def needs_witness(self, candidates: list[Candidate]) -> bool:
        """A comparison with a keyframe of another moment is costly, so one serves for a while."""
        since = self._witness.frame.stamp if self._witness else -math.inf
        return any(
            evidence.detections[0].observation.frame.stamp > since
            and rests_on_one_moment(evidence)
            and not self._same_thing(shape, evidence)
            for shape, evidence in candidates
        )

    def update(
        self, observation: Observation, candidates: list[Candidate], witness: Observation | None
    ) -> tuple[Events, Events]:
        """The events that it raises, and those that it clears."""
        self._witness = witness or self._witness
        raised: list[Event] = []
        for shape, evidence in candidates:
            if known := self._same_thing(shape, evidence):
                self._follow(known, shape, evidence)
            elif not (rests_on_one_moment(evidence) and self._is_denied(evidence)):
                raised += self._raise(shape, evidence)
        self._window.append(observation)
        self._last_detections = {
            i: own for i, own in self._last_detections.items() if own.observation in self._window
        }
        for track in self.showing(observation):
            self._keep_snapshot(track, observation)
        cleared = (self._clear(track, observation) for track in self._near(observation.position))
        return tuple(raised), tuple(filter(None, cleared))

    def _near(self, position: Array) -> list[Track]:
        place = position.tolist()
        return [t for t in self.tracks.values() if math.dist(place, t.event.position) <= t.reach]

    def _same_thing(self, shape: Shape, evidence: Evidence) -> Track | None:
        for event_id, detection in self._last_detections.items():
            if detection in evidence.detections and event_id in self.tracks:
                return self.tracks[event_id]
        mismatches = {track: track.mismatch(shape, evidence) for track in self.tracks.values()}
        best = min(mismatches, key=mismatches.__getitem__, default=None)
        return best if best and mismatches[best] < 1 else None

    def _is_denied(self, evidence: Evidence) -> bool:
        witness = self._witness
        if witness is None or witness.frame.stamp < evidence.detections[0].observation.frame.stamp:
            return False
        seen = witness.at(evidence.points)
        return bool(np.mean(seen.visible & (seen.label == 0)) > 0.5)

    def _raise(self, shape: Shape, evidence: Evidence) -> list[Event]:
        """No event, if it is the other end of a move."""
        track = describe_change(evidence, shape)
        if other := next(filter(track.is_other_end, self.tracks.values()), None):
            track = other.joined_with(track)
            self._store.update(track)
        else:
            track = self._store.add(track)
        self.tracks[track.event.id] = track
        self._last_detections[track.event.id] = evidence.detections[-1]
        for detection in evidence.detections:
            self._keep_snapshot(track, detection.observation)
        return [] if other else [track.event]

    def _follow(self, track: Track, shape: Shape, evidence: Evidence) -> None:
        old, latest = track.event, evidence.detections[-1]
        if (_PRECISION[evidence.located], evidence.worth) > (_PRECISION[old.located], track.weight):
            track = replace(describe_change(evidence, shape), viewpoints=track.viewpoints)
        kept = replace(
            track.event,
            id=old.id,
            first_seen=old.first_seen,
            confirmed=old.confirmed,
            last_seen=latest.observation.frame.stamp,
        )
        self.tracks[old.id] = replace(track, event=kept).seen_from([latest.observation.position])
        self._store.update(self.tracks[old.id])
        self._last_detections[old.id] = latest

    def _keep_snapshot(self, track: Track, observation: Observation) -> None:
        frame = observation.frame
        metres, degrees = offsets(self._store.snapshot_poses(track.event.id), frame.pose)
        is_apart = (metres > self.config.keyframe_distance) | (degrees > self.config.keyframe_angle)
        if len(metres) < _SNAPSHOTS and is_apart.all():
            before = observation.keyframe_as_live(full_size=False)
            snapshot = Snapshot(observation.keyframe_id, frame, before, observation.mask)
            self._store.add_snapshot(track.event.id, snapshot)

    def _clear(self, track: Track, observation: Observation) -> Event | None:
        """Only an observation that would have shown the change counts against it."""
        if not track.is_familiar(observation.position):
            return None
        missed, seen = self._missed[track.event.id], observation.at(track.points)
        if seen.visible.mean() < TUNING.unhidden_share:
            return None
        if seen.score[seen.visible].mean() > TUNING.faint_score:
            missed.clear()
            return None
        missed.append(observation.frame.stamp)
        if not lasts(missed, self.config.confirm_time):
            return None
        del self.tracks[track.event.id], self._missed[track.event.id]
        return self._store.end(track, State.CLEARED, observation.frame.stamp)
