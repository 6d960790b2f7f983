"""Events without poses. Patches are carried from frame to frame, and anchored in keyframes."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import cv2
import numpy as np
from scipy import ndimage

from terdnet_ros.alignment.aligner import align
from terdnet_ros.errors import MapError
from terdnet_ros.events.association import lasts
from terdnet_ros.events.observation import Detection, Observation, relative_colour
from terdnet_ros.events.screening import grown, iou
from terdnet_ros.events.track import Track, describe_looks
from terdnet_ros.events.tracker import News, Tracker
from terdnet_ros.events.tuning import TUNING
from terdnet_ros.frames import NANOSECONDS, Array, Event, Located, State, remap_image

_ANCHORS, _ANCHORED_KEYFRAMES = 16, 200  # Points in each keyframe, and keyframes of one event.


@dataclass(eq=False)
class Chain:
    """One patch, through the frames."""

    mask: Array  # In the newest view.
    detections: list[Detection] = field(default_factory=list)
    misses: int = 0
    last_seen: int = 0  # A stamp.
    event_id: int | None = None

    @property
    def stamps(self) -> list[int]:
        return [detection.observation.frame.stamp for detection in self.detections]


class ImageTracker(Tracker):
    def reload(self) -> None:
        super().reload()
        self._chains: list[Chain] = []

    def forget(self) -> None:
        super().forget()
        self._chains.clear()

    def showing(self, observation: Observation) -> list[Track]:
        return [
            track
            for track in self._anchored_in(observation.keyframe_id)
            if np.mean(_at_anchors(track, observation, observation.labels) > 0)
            >= TUNING.showing_share
        ]

    def update(self, observation: Observation, witness: Observation | None = None) -> News:
        self._carry_to(observation)
        self._window.append(observation)
        seen = self._link(observation)
        raised = [
            self._settle(chain) for chain in seen if chain.event_id or self._is_convincing(chain)
        ]
        anchored = self._anchored_in(observation.keyframe_id)
        return News.from_events(raised, [self._clear(track, observation) for track in anchored])

    def conclude(self, still: Observation) -> News:
        raised = [self._settle(Chain(own.inside, [own])) for own in still.detections()]
        gone = [t for t in self._anchored_in(still.keyframe_id) if _is_gone(t, still)]
        return News.from_events(
            raised, [self._end(t, State.CLEARED, still.frame.stamp) for t in gone]
        )

    def _anchored_in(self, keyframe_id: int) -> list[Track]:
        return [track for track in self._unplaced if keyframe_id in track.points[:, 0]]

    @property
    def _unplaced(self) -> list[Track]:
        return [track for track in self.tracks.values() if track.event.located is Located.UNKNOWN]

    def _carry_to(self, observation: Observation) -> None:
        since = observation.frame.stamp - TUNING.unseen_chain_s * NANOSECONDS
        self._chains = [chain for chain in self._chains if chain.last_seen >= since]
        if self._chains:
            alignment = align(self._window[-1].view, observation.view)
            for chain in self._chains:
                chain.mask = alignment.warp.to_keyframe.remap_mask(chain.mask) & alignment.confirmed
            self._chains = [chain for chain in self._chains if chain.mask.any()]

    def _link(self, observation: Observation) -> list[Chain]:
        """The chains that it shows. One that splits keeps its larger parts.

        Two things may merge in the image for a while, so the lesser chain waits for them to part.
        """
        parts: dict[Chain, list[Detection]] = {}
        touched: set[Chain] = set()
        for detection in observation.detections():
            own = [chain for chain in self._chains if _is_linked(chain.mask, detection.inside)]
            chain = max(own, key=partial(_claim, detection), default=Chain(detection.inside))
            parts.setdefault(chain, []).append(detection)
            touched.update([chain, *own])
        for chain in self._chains:
            is_in_view = observation.valid[chain.mask].mean() > TUNING.in_view_share
            chain.misses += chain not in touched and bool(is_in_view)
        for chain in touched:
            chain.last_seen = observation.frame.stamp
        for chain, (largest, *others) in parts.items():
            least = TUNING.part_share * observation.areas[largest.label]
            kept = [own for own in others if observation.areas[own.label] >= least]
            chain.mask = np.any([own.inside for own in (largest, *kept)], axis=0)
            chain.detections = [*chain.detections[1 - TUNING.max_observations :], largest]
        self._chains += [chain for chain in parts if chain not in self._chains]
        return list(parts)

    def _is_convincing(self, chain: Chain) -> bool:
        outvotes = len(chain.detections) >= TUNING.support_per_refutal * chain.misses
        is_part = any(other.event_id and _lies_by(chain, other) for other in self._chains)
        return outvotes and not is_part and lasts(chain.stamps, self.config.confirm_time)

    def _settle(self, chain: Chain) -> Event | None:
        """The event that it raises, if any."""
        known = self.tracks.get(chain.event_id) if chain.event_id else self._same_thing(chain)
        if chain.event_id and not known:  # It has been settled meanwhile.
            return None
        if known and not self._is_news(known, chain.detections):
            chain.event_id = known.event.id
            self._follow(known, chain)
            return None
        if known:
            self._end(known, State.SUPERSEDED)
        track = self._add(_describe(chain, np.empty((0, 3))), chain.detections)
        chain.event_id = track.event.id
        return track.event

    def _same_thing(self, chain: Chain) -> Track | None:
        """The camera may have looked away and back, so its keyframes need not be the same."""
        for detection in chain.detections:
            for track in self._anchored_in(detection.observation.keyframe_id):
                if (
                    _at_anchors(track, detection.observation, detection.inside).mean()
                    > TUNING.showing_share
                ):
                    return track

        def gaps(track: Track) -> Array:
            return np.abs(track.points[:, 0] - chain.detections[0].observation.keyframe_id)

        for track in sorted(self._unplaced, key=lambda t: gaps(t).min())[: TUNING.linked_events]:
            nearest = list(
                dict.fromkeys(track.points[np.argsort(gaps(track)), 0].astype(int).tolist())
            )
            for keyframe_id in nearest[:: TUNING.linked_keyframes][: TUNING.linked_keyframes]:
                if self._is_seen_in(track, keyframe_id, chain.detections[-1]):
                    return track
        return None

    def _is_seen_in(self, track: Track, keyframe_id: int, detection: Detection) -> bool:
        with suppress(MapError):
            alignment = align(self._map.view(keyframe_id), detection.observation.view)
            inside = alignment.warp.to_live.remap_mask(grown(detection.inside))
            share = float(_sample(inside, anchors_of(track, keyframe_id)).mean())
            return alignment.confirmed and share > TUNING.linking_share
        return False

    def _follow(self, track: Track, chain: Chain) -> None:
        latest, old = chain.detections[-1], track.event
        if _worth(latest) > TUNING.reach_ratio * track.weight:
            track = _describe(chain, track.points)
        else:
            track = _with_anchors(track, track.points, [latest])
        self._keep_snapshot(
            self._renew(old, track, latest.observation.frame.stamp), latest.observation
        )

    def _clear(self, track: Track, observation: Observation) -> Event | None:
        """Its place in a keyframe is rough, so a lap must miss it in a good part of them."""
        missed, is_gone = self._missed[track.event.id], _is_gone(track, observation)
        if is_gone is False or self._is_vouched(
            track.event.id, observation.frame.stamp, 4 * self._span
        ):
            missed.clear()
        elif is_gone:
            missed.append(observation.frame.stamp)
            needed = max(TUNING.min_frames, len(np.unique(track.points[:, 0])) // 2)
            if lasts(missed, self.config.confirm_time, needed):
                return self._end(track, State.CLEARED, observation.frame.stamp)
        return None


def _claim(detection: Detection, chain: Chain) -> tuple[bool, bool, int]:
    """Of the chains that are about its size, the one with an event, or else the oldest."""
    is_alike = iou(chain.mask, detection.inside) >= TUNING.part_share
    return is_alike, bool(chain.event_id), len(chain.detections)


def _lies_by(chain: Chain, other: Chain) -> bool:
    """Whether it is so much smaller, and so near, that it may be a leg or a handle of the other."""
    if chain.mask.sum() >= TUNING.part_share * other.mask.sum():
        return False
    gap = ndimage.distance_transform_edt(~other.mask)[chain.mask].min()
    return bool(gap < np.sqrt(other.mask.sum()) / 2)


def _describe(chain: Chain, anchors: Array) -> Track:
    event, best = describe_looks(chain.detections, chain.misses)
    colour, none = relative_colour(best, event.kind), np.empty((0, 3))
    track = Track(event, none, np.empty(0, bool), none, _worth(best), colour)
    return _with_anchors(track, anchors, chain.detections)


def _worth(detection: Detection) -> float:
    area = float(detection.observation.areas[detection.label])
    is_sound = detection.is_whole and detection.observation.is_registered
    return area * (1 if is_sound else TUNING.cut_off_weight)


def _with_anchors(track: Track, anchors: Array, detections: list[Detection]) -> Track:
    for detection in detections:
        keyframe_id, grid = (
            detection.observation.keyframe_id,
            detection.observation.pair.alignment.warp.to_keyframe,
        )
        if keyframe_id not in anchors[:, 0]:
            places = (grid.coordinates[detection.inside] + 0.5) / grid.size
            some = places[np.linspace(0, len(places) - 1, _ANCHORS).astype(int)]
            anchors = np.vstack([anchors, np.column_stack([np.full(_ANCHORS, keyframe_id), some])])
    anchors = anchors[-_ANCHORS * _ANCHORED_KEYFRAMES :]
    return replace(track, points=anchors, gone=np.zeros(len(anchors), bool))


def anchors_of(track: Track, keyframe_id: int) -> Array:
    """As shares of that keyframe's width and height."""
    return track.points[track.points[:, 0] == keyframe_id, 1:]


def _at_anchors(track: Track, observation: Observation, values: Array) -> Array:
    """Of a plane in the live view. Zero where that does not hold them."""
    in_keyframe = observation.pair.alignment.warp.to_live.remap_values(values)
    return _sample(in_keyframe, anchors_of(track, observation.keyframe_id))


def _is_gone(track: Track, observation: Observation) -> bool | None:
    """None, unless the observation would have shown the change."""
    visible = _at_anchors(track, observation, observation.valid) > 0
    if visible.mean() < TUNING.unhidden_share or not observation.is_registered:
        return None
    return bool(
        _at_anchors(track, observation, observation.scores)[visible].mean() <= TUNING.faint_score
    )


def _sample(plane: Array, shares: Array) -> Array:
    pixels = (shares * plane.shape[::-1] - 0.5).astype(np.float32)
    return remap_image(plane.astype(np.float32), pixels[None], cv2.INTER_NEAREST)[0]


def _is_linked(carried: Array, patch: Array) -> bool:
    shared = np.count_nonzero(grown(carried) & patch)
    return bool(
        shared >= TUNING.linking_share * min(np.count_nonzero(carried), np.count_nonzero(patch))
    )
