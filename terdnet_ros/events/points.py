"""Inspection points: named views that are recorded once, and then checked on request."""

import json
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import cv2
import numpy as np

from terdnet_ros.config import Config
from terdnet_ros.detection.closeup import look_closely
from terdnet_ros.detection.detector import Detector
from terdnet_ros.detection.quality import check_usable
from terdnet_ros.errors import InputError, NotAlignedError, UnusableImageError
from terdnet_ros.events.observation import Observation
from terdnet_ros.events.screening import screened
from terdnet_ros.events.store import EventStore
from terdnet_ros.events.track import crop_window, outline_of, thumbnail, vector
from terdnet_ros.frames import (
    UNKNOWN,
    Array,
    Frame,
    Region,
    Vector,
    image_size,
    json_fields,
    resized_mask,
)
from terdnet_ros.geometry.poses import is_within, offset
from terdnet_ros.mapping.database import poses_from
from terdnet_ros.mapping.localisation import TUNING as LOCALISATION
from terdnet_ros.mapping.zones import rectangle_mask
from terdnet_ros.runtime.cpu import one_blas_thread

_LONGEST_NAME = 200
_SEEN_OF_ITEM, _SEEN_OF_VIEW, _MOST_HIDDEN = 0.9, 0.7, 0.05  # Shares, for "unchanged".


class Verdict(str, Enum):
    RECORDED = "recorded"
    UNCHANGED = "unchanged"
    CHANGED = "changed"
    NOT_SEEN = "not seen"


@dataclass(frozen=True)
class Point:
    """As its last check left it. Times are image stamps."""

    name: str
    verdict: Verdict
    detail: str
    rectangle: tuple[float, ...]  # Of the recorded image. Empty: all of it.
    recorded: int
    checked: int
    normal: int  # When it was last as recorded.
    outline: tuple[tuple[float, ...], ...] = field(default=(), repr=False)
    before: bytes = field(default=b"", repr=False)  # JPEG crops of one size.
    after: bytes = field(default=b"", repr=False)
    camera_position: Vector = UNKNOWN

    def summary(self) -> dict[str, Any]:
        return json_fields(self)


class InspectionPoints:
    """They are kept with the events, since mode detect does not write to the map."""

    def __init__(self, events: EventStore, config: Config) -> None:
        self._events, self._config = events, config

    def all(self) -> list[Point]:
        return all_points(self._events)

    def find(self, name: str) -> Point | None:
        rows = self._events.rows("SELECT * FROM points WHERE name = ?", name)
        return _point(self._events, *rows[0]) if rows else None

    def check(
        self, detector: Detector, name: str, frame: Frame, rectangle: tuple[float, ...] = ()
    ) -> Point:
        """A new name records the view. A rectangle replaces the one that the point had."""
        if (point := self.find(name)) is None:
            return self.record(name, frame, rectangle)
        point = replace(point, rectangle=rectangle or point.rectangle, checked=frame.stamp)
        item = _item(point.rectangle)
        try:
            check_usable(frame.image)
            point = self._compared(
                detector, point, self._frame(name, is_reference=True), frame, item
            )
        except (NotAlignedError, UnusableImageError) as error:
            return self.miss(name, frame.stamp, str(error)) or point
        return self._keep(point, frame, is_reference=False)

    def miss(self, name: str, stamp: int, why: str) -> Point | None:
        """Note a check that had nothing to compare."""
        if point := self.find(name):
            point = self._keep(
                replace(
                    point,
                    verdict=Verdict.NOT_SEEN,
                    detail=why,
                    checked=stamp,
                    outline=(),
                    after=b"",
                )
            )
        return point

    def record(
        self, name: str, frame: Frame | None = None, rectangle: tuple[float, ...] = ()
    ) -> Point:
        """Anew, if it exists. Without a frame, the one that it was last checked with serves."""
        check_request(name, rectangle)
        old = self.find(name) if frame else self._known(name)
        frame = frame or self._frame(name, is_reference=False)
        rectangle, stamp = rectangle or (old.rectangle if old else ()), frame.stamp
        check_usable(frame.image)
        picture = thumbnail(
            frame.image[_window(resized_mask(_item(rectangle), image_size(frame.image)))]
        )
        point = Point(name, Verdict.RECORDED, "", rectangle, stamp, stamp, stamp, (), picture)
        with self._events.db.transaction():
            self._events.db.write("DELETE FROM point_frames WHERE name = ?", name)
            self._keep(point, frame, is_reference=True)
        return self._known(name)

    def remove(self, name: str) -> None:
        self._known(name)
        self._events.check_writable()
        with self._events.db.transaction():
            for table in ("points", "point_frames"):
                self._events.db.write(f"DELETE FROM {table} WHERE name = ?", name)

    @one_blas_thread()
    def _compared(
        self, detector: Detector, point: Point, reference: Frame, frame: Frame, item: Array
    ) -> Point:
        has_poses, config = reference.has_pose and frame.has_pose, self._config
        poses = reference.pose, frame.pose
        if has_poses and not is_within(*poses, config.max_distance, config.max_angle):
            metres, degrees = offset(*poses)
            raise NotAlignedError(f"the camera is {metres:.1f} m and {degrees:.0f}° from the point")
        is_at_spot = has_poses and is_within(*poses, *LOCALISATION.near)
        proposal = detector.propose_for(reference, frame, same_view=is_at_spot)
        pair, warp = proposal.pair, proposal.pair.alignment.warp
        item = resized_mask(item, pair.keyframe.view.size)
        in_live = warp.to_keyframe.remap_mask(item) & pair.valid
        change = look_closely(detector, proposal, in_live)
        seen = Observation.from_change(frame, 0, reference.stamp, pair, change)
        seen = screened(seen, detector.people(proposal) if config.ignore_people else None)
        hidden = np.mean(~seen.valid[in_live]) if in_live.any() else 1
        share = np.mean(warp.to_live.remap_mask(seen.valid)[item])
        size = image_size(frame.image)
        changed = resized_mask(
            cv2.dilate((seen.labels > 0).view(np.uint8), np.ones((3, 3))) > 0, size
        )
        changed &= (change.mask > 0) & resized_mask(in_live, size)
        if changed.any():
            point = replace(point, verdict=Verdict.CHANGED, detail="")
        elif share < (_SEEN_OF_ITEM if point.rectangle else _SEEN_OF_VIEW) or hidden > _MOST_HIDDEN:
            point = replace(
                point,
                verdict=Verdict.NOT_SEEN,
                detail=f"only {share:.0%} of it is in view and not hidden",
            )
        elif not pair.alignment.confirmed:
            point = replace(
                point, verdict=Verdict.NOT_SEEN, detail="the images could not be aligned"
            )
        else:
            point = replace(point, verdict=Verdict.UNCHANGED, detail="", normal=frame.stamp)
        window = _window(resized_mask(in_live, size))
        before = thumbnail(seen.keyframe_as_live(full_size=True)[window])
        return replace(
            point,
            outline=outline_of(changed[window]),
            before=before,
            after=thumbnail(frame.image[window]),
        )

    def _known(self, name: str) -> Point:
        if point := self.find(name):
            return point
        names = ", ".join(repr(own.name) for own in self.all()) or "none"
        raise InputError(f"There is no inspection point {name!r}. Those that exist: {names:.500}.")

    def _frame(self, name: str, *, is_reference: bool) -> Frame:
        query = "SELECT * FROM point_frames WHERE name = ? AND is_reference = ?"
        if not (rows := self._events.rows(query, name, is_reference)):
            raise InputError(
                f"{name!r} has not been compared since it was recorded. Give an image."
            )
        return self._events.frame_from(*rows[0][2:])

    def _keep(
        self, point: Point, frame: Frame | None = None, *, is_reference: bool = False
    ) -> Point:
        facts = {k: v for k, v in point.summary().items() if k not in ("name", "camera_position")}
        self._events.check_writable()
        with (db := self._events.db).transaction():
            db.write(
                "REPLACE INTO points VALUES (?, ?, ?, ?)",
                point.name,
                json.dumps(facts),
                point.before,
                point.after,
            )
            if frame:
                row = point.name, is_reference, *self._events.frame_columns(frame)
                db.write("REPLACE INTO point_frames VALUES (?, ?, ?, ?, ?, ?, ?)", *row)
        return point


def check_request(name: str, rectangle: tuple[float, ...]) -> None:
    if not (name.strip() and len(name) <= _LONGEST_NAME and name.isprintable()):
        raise InputError(f"A point's name is one line, of 1 to {_LONGEST_NAME} characters.")
    _item(rectangle)


def all_points(events: EventStore) -> list[Point]:
    return [_point(events, *row) for row in events.rows("SELECT * FROM points ORDER BY name")]


def _point(events: EventStore, name: str, facts: str, before: bytes, after: bytes) -> Point:
    db = events.db
    with db.explained("read an inspection point of"):
        values = json.loads(facts)
        values |= {
            "verdict": Verdict(values["verdict"]),
            "rectangle": tuple(values["rectangle"]),
            "outline": tuple(map(tuple, values["outline"])),
        }
        pose = db.value("SELECT pose FROM point_frames WHERE name = ? AND is_reference", name)
        if any(pose):
            values["camera_position"] = vector((events.move @ poses_from(pose)[0])[:3, 3])
        return Point(name, before=before, after=after, **values)


def _item(rectangle: tuple[float, ...]) -> Array:
    return rectangle_mask(rectangle or (0, 0, 1, 1))


def _window(mask: Array) -> tuple[slice, slice]:
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return crop_window(Region(x, y, width, height, 0, 0), image_size(mask))
