"""An event, its record for people, and the geometry that finds it again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from terdnet_ros.events.association import Evidence
from terdnet_ros.events.observation import (
    Detection,
    Observation,
    Seen,
    classify,
    is_measured,
    relative_colour,
)
from terdnet_ros.events.tuning import TUNING
from terdnet_ros.frames import (
    UNKNOWN,
    Array,
    Event,
    Kind,
    Located,
    Region,
    State,
    Vector,
    image_size,
    resized,
)
from terdnet_ros.geometry.poses import transformed
from terdnet_ros.mapping.database import jpeg
from terdnet_ros.mapping.zones import Box

_KEPT_POINTS, _KEPT_VIEWPOINTS = 256, 64
_FINAL = 1e9
# By how much the range may be wrong, as a share of it.
_RANGE_SIGMA = {Located.DEPTH: 0.0, Located.TRIANGULATED: 0.15, Located.GUESSED: 3.0}

_CONTEXT = 2.2  # A crop's side, in sides of the region.
_SMALLEST_CROP, _LARGEST_CROP = 160, 480  # Pixels.


@dataclass(frozen=True, eq=False)
class Shape:
    points: Array  # (N, 3), on the surfaces that were seen.
    gone: Array  # bool (N,): where depth shows that the surface is there no more.
    centre: Vector
    size: Vector

    @classmethod
    def from_evidence(cls, evidence: Evidence) -> "Shape":
        if evidence.located is not Located.DEPTH:
            return cls._from_silhouette(evidence)
        surfaces, gone = [], []
        *earlier, patch = evidence.detections
        for detection in (*filter(is_measured, earlier), patch):
            observation, inside = detection.observation, detection.inside
            if observation.depth is not None:
                inside = inside & np.isfinite(observation.depth)
                surfaces.append(
                    observation.to_map(
                        observation.view.lens.rays[inside] * observation.depth[inside, None]
                    )
                )
                gone.append(observation.nearer[inside] < 0)
        points = np.concatenate(surfaces)
        low, high = np.percentile(points, [1, 99], axis=0)
        kept = np.linspace(0, len(points) - 1, _KEPT_POINTS).astype(int)
        size = np.maximum(high - low, TUNING.min_size_m)
        return cls(points[kept], np.concatenate(gone)[kept], vector((low + high) / 2), vector(size))

    @classmethod
    def _from_silhouette(cls, evidence: Evidence) -> "Shape":
        """It is taken to be as deep as it is wide."""
        turn, points = evidence.detections[-1].observation.frame.pose[:3, :3], evidence.points
        width, height, _ = np.maximum(evidence.extent, TUNING.min_size_m)
        size = np.linalg.norm(turn * (width, height, width), axis=1)
        return cls(points, np.zeros(len(points), bool), vector(points.mean(axis=0)), vector(size))


@dataclass(frozen=True, eq=False)
class Track:
    event: Event
    points: Array  # (N, 3). Without poses: a keyframe's id, and x and y as shares of its image.
    gone: Array
    viewpoints: Array  # (M, 3): from where it has been seen.
    weight: float  # Of the evidence that its shape comes from.
    colour: Array

    @cached_property
    def reach(self) -> float:
        """Metres from which it could show."""
        return TUNING.reach_ratio * float(
            np.linalg.norm(self.viewpoints - self.event.position, axis=1).max()
        )

    @property
    def box(self) -> Box:
        """With room for the errors of its place and of later poses."""
        return Box(
            self.event.position,
            vector(TUNING.box_ratio * np.array(self.event.size) + TUNING.box_margin_m),
        )

    @property
    def obstacle(self) -> Array:
        """The points that a robot should steer round."""
        is_placed = self.event.located in (Located.DEPTH, Located.TRIANGULATED)
        is_known = is_placed and self.event.kind is not Kind.DISAPPEARED
        return self.points[~self.gone & is_known]

    def is_familiar(self, position: Array) -> bool:
        """Whether it has been seen from about there, so that it would show if it still stood."""
        limit = max(
            TUNING.familiar_m, TUNING.familiar_share * math.dist(position, self.event.position)
        )
        return bool(np.linalg.norm(self.viewpoints - position, axis=1).min() <= limit)

    def seen_in(self, observation: Observation) -> Seen:
        """By whichever visit shows the thing."""
        is_gone = self.event.kind is Kind.DISAPPEARED
        return ((is_gone and observation.from_keyframe) or observation).at(self.points)

    def share_flagged_in(self, observation: Observation) -> float:
        """Of those of its points that the observation sees."""
        seen = self.seen_in(observation)
        flagged = (seen.label > 0) & (seen.on_surface | (self.event.located is not Located.DEPTH))
        return float(flagged.sum() / max(seen.visible.sum(), 1))

    def mismatch(self, shape: Shape, evidence: Evidence) -> float:
        """Under 1 if both are one thing."""
        event, observation = self.event, evidence.detections[-1].observation
        own = _RANGE_SIGMA[event.located], np.subtract(event.position, event.camera_position)
        other = _RANGE_SIGMA[evidence.located], np.subtract(shape.centre, observation.position)
        sigma, ray = own if own[0] >= other[0] else other
        offset, distance = np.subtract(shape.centre, event.position), np.linalg.norm(ray)
        along = offset @ ray / distance
        offset -= ray / distance * np.clip(along, -sigma * distance, sigma * distance)
        return float(np.linalg.norm(2 * offset / np.add(event.size, shape.size)))

    def is_other_end(self, other: "Track") -> bool:
        """Whether one thing has moved between the two, which are near each other and alike."""
        own, its = self.event, other.event
        likeness = np.log(self.colour / other.colour)
        return bool(
            {own.kind, its.kind} == {Kind.APPEARED, Kind.DISAPPEARED}
            and math.dist(own.position, its.position) <= TUNING.max_move_m
            and abs(np.log(max(own.size) / max(its.size))) < TUNING.size_tolerance
            and abs(likeness.mean()) < TUNING.shade_tolerance
            and np.ptp(likeness) < TUNING.hue_tolerance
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

    def moved(self, transform: Array) -> "Track":
        """Into another map frame."""
        event, turn = self.event, transform[:3, :3]
        if event.located is Located.UNKNOWN:
            return self
        orientation = Rotation.from_matrix(turn) * Rotation.from_quat(event.camera_orientation)
        event = replace(
            event,
            position=vector(transformed(transform, np.array(event.position))),
            size=vector(np.linalg.norm(turn * event.size, axis=1)),
            camera_position=vector(transformed(transform, np.array(event.camera_position))),
            camera_orientation=tuple(orientation.as_quat().round(6).tolist()),
        )
        points, viewpoints = (transformed(transform, own) for own in (self.points, self.viewpoints))
        return replace(self, event=event, points=points, viewpoints=viewpoints)

    def seen_from(self, positions: list[Array]) -> "Track":
        viewpoints = self.viewpoints
        for position in positions:
            if (
                np.linalg.norm(viewpoints - position, axis=1).min(initial=np.inf)
                > TUNING.viewpoint_step_m
            ):
                viewpoints = np.vstack([viewpoints, position])
        return replace(self, viewpoints=viewpoints[-_KEPT_VIEWPOINTS:])


def vector(values: Array) -> Vector:
    x, y, z = values.astype(float).round(3).tolist()
    return x, y, z


def describe_change(evidence: Evidence, shape: Shape) -> Track:
    """Its event has no id yet."""
    event, best = describe_looks(evidence.detections, len(evidence.refuted))
    pose = best.observation.frame.pose
    event = replace(
        event,
        position=shape.centre,
        size=shape.size,
        located=evidence.located,
        camera_position=vector(pose[:3, 3]),
        camera_orientation=tuple(Rotation.from_matrix(pose[:3, :3]).as_quat().round(6).tolist()),
    )
    colour, unseen = relative_colour(best, event.kind), np.empty((0, 3))
    track = Track(event, shape.points, shape.gone, unseen, evidence.worth, colour)
    return track.seen_from([detection.observation.position for detection in evidence.detections])


def describe_looks(detections: Sequence[Detection], refutals: int) -> tuple[Event, Detection]:
    """An event with no place, and the detection that shows it best."""
    ranked = sorted(
        detections,
        key=lambda s: (s.observation.is_registered, s.is_whole, s.observation.areas[s.label]),
        reverse=True,
    )
    observation = ranked[0].observation
    frame, size = observation.frame, image_size(observation.mask)
    inside = cv2.resize(np.uint8(255) * ranked[0].inside, size) > 127
    # The tracker's grid is coarse, and the mask has the true outline.
    inside = own if (own := inside & (observation.mask > 0)).any() else inside
    confidence = round(float(observation.scores[ranked[0].inside].mean()), 3)
    x, y, width, height = cv2.boundingRect(inside.view(np.uint8))
    region = Region(x, y, width, height, int(inside.sum()), confidence)
    window = crop_window(region, size)
    event = Event(
        id=0,
        state=State.OPEN,
        kind=classify(ranked[: TUNING.voting_detections]),
        confidence=round(confidence * len(detections) / (len(detections) + refutals + 1), 3),
        first_seen=detections[0].observation.frame.stamp,
        confirmed=detections[-1].observation.frame.stamp,
        last_seen=detections[-1].observation.frame.stamp,
        cleared=None,
        position=UNKNOWN,
        size=UNKNOWN,
        located=Located.UNKNOWN,
        stamp=frame.stamp,
        keyframe_id=observation.keyframe_id,
        camera_position=UNKNOWN,
        camera_orientation=(*UNKNOWN, math.nan),
        region=region,
        before=thumbnail(observation.keyframe_as_live(full_size=True)[window]),
        after=thumbnail(frame.image[window]),
        outline=outline_of(inside[window]),
        camera=frame.frame_id,
    )
    return event, ranked[0]


def crop_window(region: Region, size: tuple[int, int]) -> tuple[slice, slice]:
    limits = np.array(size)
    sides = np.minimum(
        max(round(_CONTEXT * max(region.width, region.height)), _SMALLEST_CROP), limits
    )
    centre = np.array([region.x + region.width // 2, region.y + region.height // 2])
    x, y = (centre - sides // 2).clip(0, limits - sides)
    return np.s_[y : y + sides[1], x : x + sides[0]]


def thumbnail(image: Array) -> bytes:
    sides = np.array(image_size(image))
    width, height = np.ceil(sides * min(_LARGEST_CROP / sides.max(), 1)).astype(int).tolist()
    return jpeg(resized(image, (width, height)), quality=85)


def outline_of(mask: Array) -> tuple[tuple[float, ...], ...]:
    """A little outside the bool mask, so that it hides none of it."""
    grown = cv2.dilate(mask.astype(np.uint8), np.ones((5, 5), np.uint8))
    contours = cv2.findContours(grown, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    polygons = (
        (cv2.approxPolyDP(own, len(mask) / 200, True) + 0.5) / image_size(mask) for own in contours
    )
    return tuple(tuple(polygon.round(3).ravel().tolist()) for polygon in polygons)
