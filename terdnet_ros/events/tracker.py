"""Raising, following and clearing events, look by look."""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from terdnet_ros.alignment.view import View
from terdnet_ros.config import Config
from terdnet_ros.events.confirmation import is_convincing, lasts, rests_on_one_moment
from terdnet_ros.events.evidence import Evidence, weigh
from terdnet_ros.events.look import Look, Sighting
from terdnet_ros.events.portrait import portray
from terdnet_ros.events.store import EventStore, Snapshot
from terdnet_ros.events.track import Shape, Track
from terdnet_ros.frames import NANOSECONDS, Array, Event, Frame, Located, State
from terdnet_ros.mapping.pose_index import offsets

_LOOKS = 24
_ALWAYS_KEPT = 6  # However old, for a camera that looks seldom.
_WINDOW = 8.0  # Seconds.
_WINDOW_IN_CONFIRM_TIMES = 4
_LOOKS_A_WINDOW = 32
_PATCHES = 12  # The largest of a look. It bounds the time.
_SHOWS = 0.25  # Of an event's points.
_UNHIDDEN = 0.75
_FAINT = 0.3  # A score.
_SNAPSHOTS = 40  # For each event.
_PRECISION = {Located.GUESSED: 0, Located.TRIANGULATED: 1, Located.DEPTH: 2}


class News(NamedTuple):
    raised: tuple[Event, ...] = ()
    cleared: tuple[Event, ...] = ()


class Tracker:
    def __init__(
        self, store: EventStore, config: Config, keyframe_image: Callable[[int], Array]
    ) -> None:
        self._store, self.config, self._keyframe_image = store, config, keyframe_image
        self.tracks = {track.event.id: track for track in store.tracks(State.OPEN)}
        self._looks: deque[Look] = deque(maxlen=_LOOKS)
        self._witness: Look | None = None
        self._last_sightings: dict[int, Sighting] = {}  # By event, while that look is kept.
        self._missed: dict[int, list[int]] = defaultdict(list)  # Stamps, by event.

    def drop_all(self) -> None:
        while self.tracks:
            self._store.end(self.tracks.popitem()[1], State.IGNORED)

    def showing(self, look: Look) -> list[Track]:
        """The open events that this look flags."""
        return [t for t in self._near(look.position) if t.share_flagged_in(look) >= _SHOWS]

    def within(self, frame: Frame) -> list[Track]:
        """The open events that a frame should have in its picture."""
        if not (near := self._near(frame.pose[:3, 3])):
            return []
        view = View.of_frame(frame)
        return [track for track in near if track.box.seen_in(view, frame.pose).any()]

    def update(self, look: Look, look_again: Callable[[], Look | None]) -> News:
        """`look_again` compares the same frame with a keyframe from another moment, if it can."""
        if not self._takes_up(look.frame.stamp):
            return News()
        raised: list[Event] = []
        for label in look.patches()[:_PATCHES]:
            evidence = weigh(Sighting(look, label), self._looks)
            if not is_convincing(evidence, self.config.confirm_time):
                continue
            shape = Shape.of(evidence)
            if known := self._same_thing(shape, evidence):
                self._follow(known, shape, evidence)
            elif not (rests_on_one_moment(evidence) and self._is_denied(evidence, look_again)):
                raised += self._raise(shape, evidence)
        self._looks.append(look)
        self._last_sightings = {
            i: s for i, s in self._last_sightings.items() if s.look in self._looks
        }
        for track in self.showing(look):
            self._keep_snapshot(track, look)
        cleared = filter(None, (self._clear(track, look) for track in self._near(look.position)))
        return News(tuple(raised), tuple(cleared))

    def _near(self, position: Array) -> list[Track]:
        place = position.tolist()
        return [t for t in self.tracks.values() if math.dist(place, t.event.position) <= t.reach]

    def _takes_up(self, stamp: int) -> bool:
        """A fast camera is thinned out, so that the looks span the same time at any rate."""
        looks = self._looks
        window = max(_WINDOW, _WINDOW_IN_CONFIRM_TIMES * self.config.confirm_time) * NANOSECONDS
        if looks and stamp < looks[-1].frame.stamp:  # A bag that loops.
            looks.clear()
            self._missed.clear()
            self._witness = None
        while len(looks) > _ALWAYS_KEPT and stamp - looks[0].frame.stamp > window:
            looks.popleft()
        return not looks or stamp - looks[-1].frame.stamp >= window / _LOOKS_A_WINDOW

    def _same_thing(self, shape: Shape, evidence: Evidence) -> Track | None:
        for event_id, sighting in self._last_sightings.items():
            if sighting in evidence.sightings and event_id in self.tracks:
                return self.tracks[event_id]
        mismatches = {track: track.mismatch(shape, evidence) for track in self.tracks.values()}
        best = min(mismatches, key=mismatches.__getitem__, default=None)
        return best if best and mismatches[best] < 1 else None

    def _is_denied(self, evidence: Evidence, look_again: Callable[[], Look | None]) -> bool:
        """The second comparison costs a pass of the network, so it serves for a while."""
        witness = self._witness
        if witness is None or witness.frame.stamp < evidence.sightings[0].look.frame.stamp:
            witness = self._witness = look_again()
        if witness is None:
            return False
        seen = witness.at(evidence.points)
        return bool(np.mean(seen.visible & (seen.label == 0)) > 0.5)

    def _raise(self, shape: Shape, evidence: Evidence) -> list[Event]:
        """No event, if it is the other end of a move."""
        track = portray(evidence, shape, self._keyframe_image)
        if other := next(filter(track.is_other_end_of, self.tracks.values()), None):
            track = other.joined_with(track)
            self._store.update(track)
        else:
            track = self._store.add(track)
        self.tracks[track.event.id] = track
        self._last_sightings[track.event.id] = evidence.sightings[-1]
        for sighting in evidence.sightings:
            self._keep_snapshot(track, sighting.look)
        return [] if other else [track.event]

    def _follow(self, track: Track, shape: Shape, evidence: Evidence) -> None:
        old, look = track.event, evidence.sightings[-1].look
        if (_PRECISION[evidence.located], evidence.worth) > (_PRECISION[old.located], track.weight):
            better = portray(evidence, shape, self._keyframe_image)
            track = replace(better, viewpoints=track.viewpoints)
        kept = replace(
            track.event,
            id=old.id,
            first_seen=old.first_seen,
            confirmed=old.confirmed,
            last_seen=look.frame.stamp,
        )
        self.tracks[old.id] = replace(track, event=kept).seen_from([look.position])
        self._store.update(self.tracks[old.id])
        self._last_sightings[old.id] = evidence.sightings[-1]

    def _keep_snapshot(self, track: Track, look: Look) -> None:
        metres, degrees = offsets(self._store.snapshot_poses(track.event.id), look.frame.pose)
        is_apart = (metres > self.config.keyframe_distance) | (degrees > self.config.keyframe_angle)
        if len(metres) < _SNAPSHOTS and is_apart.all():
            snapshot = Snapshot(look.keyframe_id, look.frame, look.pair.before_as_live(), look.mask)
            self._store.add_snapshot(track.event.id, snapshot)

    def _clear(self, track: Track, look: Look) -> Event | None:
        """Only a look that would have shown the change counts against it."""
        if not track.is_familiar(look.position):
            return None
        missed, seen = self._missed[track.event.id], look.at(track.points)
        if seen.visible.mean() < _UNHIDDEN:
            return None
        if seen.score[seen.visible].mean() > _FAINT:
            missed.clear()
            return None
        missed.append(look.frame.stamp)
        if not lasts(missed, self.config.confirm_time):
            return None
        del self.tracks[track.event.id], self._missed[track.event.id]
        return self._store.end(track, State.CLEARED, look.frame.stamp)
