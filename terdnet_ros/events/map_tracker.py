"""Raising, following and clearing events by their places in the map frame."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from terdnet_ros.events.association import (
    Evidence,
    is_convincing,
    lasts,
    rests_on_one_moment,
    weigh,
)
from terdnet_ros.events.observation import Detection, Observation
from terdnet_ros.events.track import Shape, Track, describe_change
from terdnet_ros.events.tracker import News, Tracker
from terdnet_ros.events.tuning import TUNING
from terdnet_ros.frames import Array, Event, Frame, Located, State
from terdnet_ros.geometry.view import View

_PRECISION = {Located.GUESSED: 0, Located.TRIANGULATED: 1, Located.DEPTH: 2}


class Candidate(NamedTuple):
    """A detection that has stayed in place for long enough."""

    shape: Shape
    evidence: Evidence


class MapTracker(Tracker):
    _witness: Observation | None = None
    _associated: tuple[Observation, list[Candidate]] | None = None

    def reload(self) -> None:
        super().reload()
        self._last_detections: dict[int, Detection] = {}  # By event, while in the window.

    def forget(self) -> None:
        super().forget()
        self._witness = None

    def showing(self, observation: Observation) -> list[Track]:
        near = self._near(observation.position)
        return [t for t in near if t.share_flagged_in(observation) >= TUNING.showing_share]

    def within(self, frame: Frame) -> list[Track]:
        if not (near := self._near(frame.pose[:3, 3])):
            return []
        view = View.from_frame(frame)
        return [track for track in near if track.box.seen_in(view, frame.pose).any()]

    def needs_witness(self, observation: Observation) -> bool:
        """A comparison with a keyframe of another moment is costly, so one serves for a while."""
        since = self._witness.frame.stamp if self._witness else -math.inf
        return any(
            evidence.detections[0].observation.frame.stamp > since
            and rests_on_one_moment(evidence)
            and not self._same_thing(shape, evidence)
            for shape, evidence in self._candidates(observation)
        )

    def update(self, observation: Observation, witness: Observation | None = None) -> News:
        self._witness = witness or self._witness
        raised = [self._settle(*candidate) for candidate in self._candidates(observation)]
        self._window.append(observation)
        self._last_detections = {
            i: own for i, own in self._last_detections.items() if own.observation in self._window
        }
        for track in self.showing(observation):
            self._keep_snapshot(track, observation)
        return News.from_events(
            raised, [self._clear(t, observation) for t in self._near(observation.position)]
        )

    def conclude(self, still: Observation) -> News:
        others = [
            o
            for o in self._window
            if o is not still and abs(o.frame.stamp - still.frame.stamp) < 4 * self._span
        ]
        weighed = (weigh(detection, others) for detection in still.detections())
        raised = [
            self._settle(Shape.from_evidence(e), e)
            for e in weighed
            if len(e.detections) > len(e.refuted)
        ]
        gone = [
            t
            for t in self._near(still.position)
            if t.event.last_seen < still.frame.stamp - 4 * self._span and self._is_gone(t, still)
        ]
        return News.from_events(
            raised, [self._end(t, State.CLEARED, still.frame.stamp) for t in gone]
        )

    def _candidates(self, observation: Observation) -> list[Candidate]:
        if not (self._associated and self._associated[0] is observation):
            weighed = (weigh(detection, self._window) for detection in observation.detections())
            convincing = (e for e in weighed if is_convincing(e, self.config.confirm_time))
            self._associated = (
                observation,
                [Candidate(Shape.from_evidence(e), e) for e in convincing],
            )
        return self._associated[1]

    def _near(self, position: Array) -> list[Track]:
        place = position.tolist()
        return [t for t in self._placed if math.dist(place, t.event.position) <= t.reach]

    @property
    def _placed(self) -> list[Track]:
        return [t for t in self.tracks.values() if t.event.located is not Located.UNKNOWN]

    def _settle(self, shape: Shape, evidence: Evidence) -> Event | None:
        """The event that it raises, if any."""
        known, latest = self._same_thing(shape, evidence), evidence.detections[-1]
        if known and not self._is_news(known, evidence.detections):
            self._follow(known, shape, evidence)
            return None
        if rests_on_one_moment(evidence) and self._is_denied(evidence):
            return None
        if (
            known
            and np.mean(known.seen_in(latest.observation).label == latest.label)
            > TUNING.showing_share
        ):
            self._end(known, State.SUPERSEDED)
        return self._raise(shape, evidence)

    def _same_thing(self, shape: Shape, evidence: Evidence) -> Track | None:
        for event_id, detection in reversed(self._last_detections.items()):
            if detection in evidence.detections and event_id in self.tracks:
                return self.tracks[event_id]
        mismatches = {track: track.mismatch(shape, evidence) for track in self._placed}
        best = min(mismatches, key=mismatches.__getitem__, default=None)
        if best and mismatches[best] < 1:
            return best
        # A range from a few frames may be far off, but the pixels are sure.
        observation, label = evidence.detections[-1]
        for track in (
            self._near(observation.position) if evidence.located is not Located.DEPTH else ()
        ):
            if np.mean(track.seen_in(observation).label == label) > TUNING.showing_share:
                return track
        return None

    def _is_denied(self, evidence: Evidence) -> bool:
        witness = self._witness
        if witness is None or witness.frame.stamp < evidence.detections[0].observation.frame.stamp:
            return False
        seen = witness.at(evidence.points)
        return bool(np.mean(seen.visible & (seen.label == 0)) > 0.5)

    def _raise(self, shape: Shape, evidence: Evidence) -> Event | None:
        """No event, if it is the other end of a move that has just been seen."""
        track, latest = describe_change(evidence, shape), evidence.detections[-1]
        recent = (
            t
            for t in self._placed
            if abs(t.event.confirmed - track.event.confirmed) < 4 * self._span
        )
        if other := next(filter(track.is_other_end, recent), None):
            track = self._renew(other.event, other.joined_with(track), track.event.last_seen)
            self._vouched[track.event.id] = track.event.last_seen
        else:
            track = self._add(track, evidence.detections)
        self._last_detections[track.event.id] = latest
        return None if other else track.event

    def _follow(self, track: Track, shape: Shape, evidence: Evidence) -> None:
        old, latest = track.event, evidence.detections[-1]
        if (_PRECISION[evidence.located], evidence.worth) > (_PRECISION[old.located], track.weight):
            track = replace(describe_change(evidence, shape), viewpoints=track.viewpoints)
        self._renew(
            old, track.seen_from([latest.observation.position]), latest.observation.frame.stamp
        )
        self._last_detections[old.id] = latest

    def _is_gone(self, track: Track, observation: Observation) -> bool | None:
        """None, unless the observation would have shown the change."""
        if not (observation.is_registered and track.is_familiar(observation.position)):
            return None
        seen = track.seen_in(observation)
        if seen.visible.mean() < TUNING.unhidden_share:
            return None
        return bool(seen.score[seen.visible].mean() <= TUNING.faint_score)

    def _clear(self, track: Track, observation: Observation) -> Event | None:
        missed, is_gone = self._missed[track.event.id], self._is_gone(track, observation)
        if is_gone is False:
            missed.clear()
        elif is_gone:
            missed.append(observation.frame.stamp)
            if lasts(missed, self.config.confirm_time):
                return self._end(track, State.CLEARED, observation.frame.stamp)
        return None
