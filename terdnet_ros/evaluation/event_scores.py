"""Scores of events against true objects, or against true masks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np
from pydantic import BaseModel, ValidationError
from scipy import ndimage

from terdnet_ros.errors import InputError
from terdnet_ros.frames import Array, Event, Frame, Vector, image_size
from terdnet_ros.geometry.camera import Lens

_SLACK = 0.5  # Metres beyond an object's corners.
_SIZE = (128, 96)
_SMALLEST_PATCH = 10
_LINK = np.ones((9, 9), np.uint8)
_FEWEST_FRAMES = 3
_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))


@dataclass(frozen=True)
class EventScores:
    objects: int
    found: int
    true_events: int  # Duplicates included.
    false_events: int
    errors: list[float] = field(default_factory=list)  # Metres, if the objects are listed.

    def summary(self, metres: float) -> dict[str, float | None]:
        def ratio(part: float, whole: float) -> float | None:
            return part / whole if whole else None

        return {
            "objects": self.objects,
            "false_events": self.false_events,
            "precision": ratio(100 * self.true_events, self.true_events + self.false_events),
            "recall": ratio(100 * self.found, self.objects),
            "events_per_found_object": ratio(len(self.errors), self.found) or None,
            "false_events_per_100_m": ratio(100 * self.false_events, metres),
            "median_position_error": median(self.errors) if self.errors else None,
        }


class _TrueObject(BaseModel):
    before: Vector | None = None
    after: Vector | None = None
    size: Vector

    def distance_to(self, position: Vector) -> float:
        return min(math.dist(position, place) for place in (self.before, self.after) if place)


class _TruthFile(BaseModel):
    objects: list[_TrueObject]


class TrueObjects:
    """An event belongs to the nearest changed object, if that is near enough."""

    def __init__(self, path: Path) -> None:
        try:
            listed = _TruthFile.model_validate_json(path.read_text("utf-8-sig")).objects
        except (OSError, UnicodeError, ValidationError) as error:
            raise InputError(f"Cannot read the true objects in {path}: {error}") from error
        self._changed = [thing for thing in listed if thing.before != thing.after]

    def score(self, events: Sequence[Event]) -> EventScores:
        matches = []
        for event in events:
            distances = (
                (thing.distance_to(event.position), i) for i, thing in enumerate(self._changed)
            )
            distance, index = min(distances, default=(None, 0))
            if (
                distance is not None
                and distance <= math.hypot(*self._changed[index].size) / 2 + _SLACK
            ):
                matches.append((distance, index))
        found, errors = {index for _, index in matches}, [distance for distance, _ in matches]
        return EventScores(
            len(self._changed), len(found), len(matches), len(events) - len(matches), errors
        )


class _Patch(NamedTuple):
    track: int
    box: Array  # Left, top, right and bottom, as shares of the image.


class TruePatches:
    """Without a list of objects, a patch that true masks show frame after frame stands for one."""

    def __init__(self) -> None:
        self._frames: dict[int, tuple[Array, Lens, tuple[int, int], list[_Patch]]] = {}
        self._tracks, self._lengths = np.zeros(_SIZE[::-1], int), [0]

    def add(self, frame: Frame, truth: Array) -> None:
        labels, _ = ndimage.label(
            cv2.resize(truth.view(np.uint8), _SIZE, interpolation=cv2.INTER_AREA)
        )
        tracks, patches = np.zeros_like(self._tracks), []
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels), start=1):
            if np.count_nonzero(inside := labels == label) >= _SMALLEST_PATCH:
                track = tracks[inside] = self._track_of(inside)
                corners = (columns.start, rows.start, columns.stop, rows.stop)
                patches.append(_Patch(track, np.divide(corners, _SIZE * 2)))
        self._tracks = tracks
        if patches:
            lens = Lens.from_camera(frame.camera, _SIZE)
            self._frames[frame.stamp] = frame.pose, lens, image_size(frame.image), patches

    def score(self, events: Sequence[Event]) -> EventScores:
        """A true event lies on a patch in its own frame. It finds those that its box covers."""
        true = [event for event in events if self._is_true(event)]
        found = set()
        corners = np.array([e.position + _CORNERS * e.size for e in true]).reshape(-1, 8, 3)
        for pose, lens, _, patches in self._frames.values():
            points = (corners - pose[:3, 3]) @ pose[:3, :3]
            for outline in lens.project(points[points[..., 2].min(axis=1) > 0]) / _SIZE:
                low, high = outline.min(axis=0), outline.max(axis=0)
                found |= {
                    p.track for p in patches if np.all((low < p.box[2:]) & (high > p.box[:2]))
                }
        objects = {track for track, length in enumerate(self._lengths) if length >= _FEWEST_FRAMES}
        return EventScores(len(objects), len(found & objects), len(true), len(events) - len(true))

    def _track_of(self, inside: Array) -> int:
        touched = self._tracks[cv2.dilate(inside.view(np.uint8), _LINK) > 0]
        if not touched.any():
            self._lengths.append(0)
        track = (
            int(np.bincount(touched[touched > 0]).argmax())
            if touched.any()
            else len(self._lengths) - 1
        )
        self._lengths[track] += 1
        return track

    def _is_true(self, event: Event) -> bool:
        if event.stamp not in self._frames:
            return False
        _, _, size, patches = self._frames[event.stamp]
        region = event.region
        centre = np.divide((region.x + region.width / 2, region.y + region.height / 2), size)
        return any(_holds(patch.box, centre) for patch in patches)


def _holds(box: Array, point: Array) -> bool:
    return bool(np.all((box[:2] <= point) & (point <= box[2:])))
