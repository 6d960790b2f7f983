"""An event, with the geometry that finds it again."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from terdnet_ros.events.evidence import Evidence
from terdnet_ros.events.kind import is_measured
from terdnet_ros.events.look import Look
from terdnet_ros.frames import Array, Event, Kind, Located, Vector
from terdnet_ros.mapping.zones import Box

_THINNEST = 0.05  # Metres.
_KEPT_POINTS, _KEPT_VIEWPOINTS = 256, 64
_VIEWPOINT_STEP = 0.2
_FAMILIAR_METRES, _FAMILIAR_SHARE = 0.4, 0.15  # From a viewpoint; the share is of the range.
_ROOM, _ROOM_METRES = 1.2, 0.2
_LONGEST_MOVE = 1.0  # Metres. After a longer one, its two ends are two events.
_SIZE_DOUBT, _SHADE_DOUBT, _HUE_DOUBT = 0.3, 0.5, 0.2  # Logarithms of ratios.
_FINAL = 1e9
_REACH = 1.5  # Of the longest range from which it was seen.
# By how much the range may be wrong, as a share of it.
_RANGE_DOUBT = {Located.DEPTH: 0.0, Located.TRIANGULATED: 0.15, Located.GUESSED: 3.0}


@dataclass(frozen=True, eq=False)
class Shape:
    points: Array  # (N, 3), on the surfaces that were seen.
    gone: Array  # bool (N,): where depth shows that the surface is there no more.
    centre: Vector
    size: Vector

    @classmethod
    def of(cls, evidence: Evidence) -> "Shape":
        if evidence.located is not Located.DEPTH:
            return cls._of_silhouette(evidence)
        surfaces, gone = [], []
        *earlier, patch = evidence.sightings
        for sighting in (*filter(is_measured, earlier), patch):
            look, inside = sighting.look, sighting.inside
            if look.depth is not None:
                surfaces.append(look.to_map(look.view.lens.rays[inside] * look.depth[inside, None]))
                gone.append(look.nearer[inside] < 0)
        points = np.concatenate(surfaces)
        low, high = np.percentile(points, [1, 99], axis=0)
        kept = np.linspace(0, len(points) - 1, _KEPT_POINTS).astype(int)
        size = np.maximum(high - low, _THINNEST)
        return cls(points[kept], np.concatenate(gone)[kept], vector((low + high) / 2), vector(size))

    @classmethod
    def _of_silhouette(cls, evidence: Evidence) -> "Shape":
        """It is taken to be as deep as it is wide."""
        turn, points = evidence.sightings[-1].look.frame.pose[:3, :3], evidence.points
        width, height, _ = np.maximum(evidence.extent, _THINNEST)
        size = np.linalg.norm(turn * (width, height, width), axis=1)
        return cls(points, np.zeros(len(points), bool), vector(points.mean(axis=0)), vector(size))


@dataclass(frozen=True, eq=False)
class Track:
    event: Event
    points: Array
    gone: Array
    viewpoints: Array  # (M, 3): from where it has been seen.
    weight: float  # Of the evidence that its shape comes from.
    colour: Array

    @cached_property
    def reach(self) -> float:
        """Metres from which it could show."""
        return _REACH * float(np.linalg.norm(self.viewpoints - self.event.position, axis=1).max())

    @property
    def box(self) -> Box:
        """With room for the errors of its place and of later poses."""
        return Box(self.event.position, vector(_ROOM * np.array(self.event.size) + _ROOM_METRES))

    @property
    def obstacle(self) -> Array:
        """The points that a robot should steer round."""
        is_known = (
            self.event.kind is not Kind.DISAPPEARED and self.event.located is not Located.GUESSED
        )
        return self.points[~self.gone & is_known]

    def is_familiar(self, position: Array) -> bool:
        """Whether it has been seen from about there, so that it would show if it still stood."""
        limit = max(_FAMILIAR_METRES, _FAMILIAR_SHARE * math.dist(position, self.event.position))
        return bool(np.linalg.norm(self.viewpoints - position, axis=1).min() <= limit)

    def share_flagged_in(self, look: Look) -> float:
        """Of those of its points that the look sees."""
        seen = look.at(self.points)
        flagged = (seen.label > 0) & (seen.on_surface | (self.event.located is not Located.DEPTH))
        return float(flagged.sum() / max(seen.visible.sum(), 1))

    def mismatch(self, shape: Shape, evidence: Evidence) -> float:
        """Under 1 if both are one thing."""
        event, look = self.event, evidence.sightings[-1].look
        own = _RANGE_DOUBT[event.located], np.subtract(event.position, event.camera_position)
        other = _RANGE_DOUBT[evidence.located], np.subtract(shape.centre, look.position)
        doubt, ray = own if own[0] >= other[0] else other
        offset, distance = np.subtract(shape.centre, event.position), np.linalg.norm(ray)
        along = offset @ ray / distance
        offset -= ray / distance * np.clip(along, -doubt * distance, doubt * distance)
        return float(np.linalg.norm(2 * offset / np.add(event.size, shape.size)))

    def is_other_end_of(self, other: "Track") -> bool:
        """Whether one thing has moved between the two, which are near each other and alike."""
        own, its = self.event, other.event
        likeness = np.log(self.colour / other.colour)
        return bool(
            {own.kind, its.kind} == {Kind.APPEARED, Kind.DISAPPEARED}
            and math.dist(own.position, its.position) <= _LONGEST_MOVE
            and abs(np.log(max(own.size) / max(its.size))) < _SIZE_DOUBT
            and abs(likeness.mean()) < _SHADE_DOUBT
            and np.ptp(likeness) < _HUE_DOUBT
        )

    def joined_with(self, other: "Track") -> "Track":
        """Its shape is final, since later evidence would show only one end."""
        ends = (self, other)
        corners = [
            np.add(t.event.position, np.multiply(s, t.event.size))
            for t in ends
            for s in (-0.5, 0.5)
        ]
        low, high = np.min(corners, axis=0), np.max(corners, axis=0)
        return replace(
            self.seen_from(list(other.viewpoints)),
            event=replace(
                self.event,
                kind=Kind.CHANGED,
                position=vector((low + high) / 2),
                size=vector(high - low),
            ),
            points=np.concatenate([end.points for end in ends]),
            gone=np.concatenate([end.gone | (end.event.kind is Kind.DISAPPEARED) for end in ends]),
            weight=_FINAL,
        )

    def seen_from(self, positions: list[Array]) -> "Track":
        viewpoints = self.viewpoints
        for position in positions:
            if np.linalg.norm(viewpoints - position, axis=1).min(initial=np.inf) > _VIEWPOINT_STEP:
                viewpoints = np.vstack([viewpoints, position])
        return replace(self, viewpoints=viewpoints[-_KEPT_VIEWPOINTS:])


def vector(values: Array) -> Vector:
    x, y, z = values.astype(float).round(3).tolist()
    return x, y, z
