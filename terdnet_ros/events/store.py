"""Events on disk, with the frames that accepting one would put into the map."""

import json
import logging
import math
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from uuid import NAMESPACE_OID, uuid5

import numpy as np

from terdnet_ros.errors import InputError, MapError
from terdnet_ros.events.track import Track
from terdnet_ros.frames import UNKNOWN, Array, Event, Frame, Kind, Located, Region, State, or_null
from terdnet_ros.mapping.database import (
    Database,
    Format,
    frame_columns,
    frame_from,
    is_writable,
    jpeg,
    pixels_from,
    png,
    poses_from,
)
from terdnet_ros.mapping.store import KeyframeStore

_LOG = logging.getLogger(__name__)
_NEWS = ("state", "kind", "position", "size")
_NEXT_REVISION = "(SELECT coalesce(max(revision), 0) + 1 FROM events)"


def _migrate(db: Database, _: str) -> None:
    """From format 1, which lacks two columns and the tables beyond events and snapshots."""
    db.write("ALTER TABLE events ADD COLUMN uid TEXT NOT NULL DEFAULT ''")
    db.write("ALTER TABLE events ADD COLUMN revision INTEGER NOT NULL DEFAULT 0")
    for (event_id,) in db.rows("SELECT id FROM events"):
        uid = _uid(*db.rows("SELECT id, facts, after FROM events WHERE id = ?", event_id)[0])
        db.write("UPDATE events SET uid = ?, revision = id WHERE id = ?", uid, event_id)
    db.write("CREATE UNIQUE INDEX revisions ON events (revision)")


def _uid(*parts: object) -> str:
    """No two cameras take the very same picture, while a replay gives the same id again."""
    return str(uuid5(NAMESPACE_OID, repr(parts)))


_FORMAT = Format(
    "event store",
    b"TERE",
    2,
    {
        "events": "(id INTEGER PRIMARY KEY AUTOINCREMENT, state TEXT NOT NULL,"
        " facts TEXT NOT NULL, before BLOB NOT NULL, after BLOB NOT NULL,"
        " geometry TEXT NOT NULL, uid TEXT NOT NULL, revision INTEGER NOT NULL UNIQUE)",
        "snapshots": "(event INTEGER NOT NULL, keyframe INTEGER NOT NULL, stamp INTEGER NOT NULL,"
        " pose BLOB NOT NULL, camera TEXT, image BLOB NOT NULL, depth BLOB,"
        " before BLOB NOT NULL, mask BLOB NOT NULL, UNIQUE (event, pose))",
        "inspections": "(keyframe INTEGER PRIMARY KEY, inspected INTEGER, normal INTEGER,"
        " tried INTEGER NOT NULL, obstacle TEXT NOT NULL)",
        "faults": "(name TEXT PRIMARY KEY, words TEXT NOT NULL, stamp INTEGER NOT NULL)",
        "points": "(name TEXT PRIMARY KEY, facts TEXT NOT NULL, before BLOB NOT NULL,"
        " after BLOB NOT NULL)",
        "point_frames": "(name TEXT NOT NULL, is_reference INTEGER NOT NULL,"
        " stamp INTEGER NOT NULL, pose BLOB NOT NULL, camera TEXT, image BLOB NOT NULL,"
        " depth BLOB, PRIMARY KEY (name, is_reference))",
    },
    _migrate,
)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A frame that shows an event."""

    keyframe_id: int
    frame: Frame
    before: Array  # The keyframe in this frame's view, at the working size.
    mask: Array


class EventStore:
    """The file is made when there is first something to keep."""

    def __init__(self, path: Path, keyframes: KeyframeStore | None = None) -> None:
        """Places come in the frame that the map has now, however it has been realigned."""
        self.path, self.keyframes = path, keyframes

    def close(self) -> None:
        if self._is_open:
            self.db.close()

    def rows(self, query: str, *values: object) -> list[Any]:
        """Without making the file."""
        return self.db.rows(query, *values) if self._is_open or self.path.exists() else []

    def frame_columns(self, frame: Frame) -> tuple[Any, ...]:
        return frame_columns(_moved(frame, np.linalg.inv(self.move)))

    def frame_from(self, *columns: Any) -> Frame:
        with self.db.explained("read"):
            return _moved(frame_from(*columns), self.move)

    @property
    def move(self) -> Array:
        return np.eye(4) if self.keyframes is None else self.keyframes.move

    @property
    def revision(self) -> int:
        return max(
            (row[0] or 0 for row in self.rows("SELECT max(revision) FROM events")), default=0
        )

    def changed_since(self, revision: int) -> list[Event]:
        """In the order of their last changes, whichever process made them."""
        if revision >= self.revision:
            return []
        tracks = self._select("id IN (SELECT id FROM events WHERE revision > ?)", revision)
        return sorted((track.event for track in tracks), key=lambda event: event.revision)

    def announce_open(self) -> None:
        """Their places have changed with the map's frame."""
        for (event_id,) in self.rows("SELECT id FROM events WHERE state = 'open'"):
            self.db.write(f"UPDATE events SET revision = {_NEXT_REVISION} WHERE id = ?", event_id)

    def events(self, *states: State) -> list[Event]:
        return [track.event for track in self.tracks(*states)]

    def tracks(self, *states: State) -> list[Track]:
        """Oldest first. Without states, all."""
        return self._select(
            "state IN (SELECT value FROM json_each(?))", json.dumps(states or list(State))
        )

    def open_track(self, event_id: int) -> Track:
        if not (found := self._select("state = 'open' AND id = ?", event_id)):
            known = ", ".join(str(event.id) for event in self.events(State.OPEN)) or "none"
            raise InputError(f"{self.path} has no open event {event_id}. Its open events: {known}.")
        return found[0]

    def add(self, track: Track) -> Track:
        """Gives it its ids."""
        columns = _columns(track, self.move)
        uid = _uid(
            self.keyframes is not None and self.keyframes.path.resolve().as_posix(), *columns
        )
        statement = f"INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, {_NEXT_REVISION})"
        return self._with_ids(track, self.db.write(statement, *columns, uid))

    def update(self, track: Track) -> Track:
        """An event that has ended stays as it is, whoever ended it."""
        event = track.event
        with self.db.transaction():
            stored = (own.event for own in self._select("id = ?", event.id))
            is_news = any(
                or_null(getattr(e, n)) != or_null(getattr(event, n)) for e in stored for n in _NEWS
            )
            self.db.write(
                "UPDATE events SET (state, facts, before, after, geometry) = (?, ?, ?, ?, ?),"
                f" revision = iif(?, {_NEXT_REVISION}, revision) WHERE id = ? AND state = 'open'",
                *_columns(track, self.move),
                is_news,
                event.id,
            )
            if event.state is not State.OPEN:
                self.db.write("DELETE FROM snapshots WHERE event = ?", event.id)
        return self._with_ids(track, event.id)

    def end(self, track: Track, state: State, stamp: int | None = None) -> Event:
        return self.update(
            replace(track, event=replace(track.event, state=state, cleared=stamp))
        ).event

    def add_snapshot(self, event_id: int, snapshot: Snapshot) -> None:
        row = (*self.frame_columns(snapshot.frame), jpeg(snapshot.before), png(snapshot.mask))
        statement = "REPLACE INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        self.db.write(statement, event_id, snapshot.keyframe_id, *row)

    def snapshot_poses(self, event_id: int) -> tuple[list[int], Array]:
        """And their stamps."""
        rows = self.db.rows("SELECT stamp, pose FROM snapshots WHERE event = ?", event_id)
        return [row[0] for row in rows], self.move @ poses_from(b"".join(row[1] for row in rows))

    def snapshots(self, event_id: int, stamp: int | None = None) -> list[Snapshot]:
        query = (
            "SELECT * FROM snapshots WHERE event = ? AND stamp = coalesce(?, stamp) ORDER BY rowid"
        )
        rows = self.db.rows(query, event_id, stamp)
        with self.db.explained("read"):
            return [
                Snapshot(
                    keyframe_id, self.frame_from(*frame), pixels_from(before), pixels_from(mask)
                )
                for _, keyframe_id, *frame, before, mask in rows
            ]

    def check_writable(self) -> None:
        if self.path.exists() and not is_writable(self.path):
            raise MapError(f"{self.path} is read-only, so its events and points cannot be changed.")

    @property
    def _is_open(self) -> bool:
        return "db" in vars(self)

    @cached_property
    def db(self) -> Database:
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        if is_writable(self.path):
            database = Database(self.path, _FORMAT)
        else:
            _LOG.warning("%s is read-only, so new events are not kept. Set events_path.", self.path)
            with closing(Database(self.path if self.path.exists() else None, _FORMAT)) as stored:
                database = stored.in_memory()
        database.upgrade()
        return database

    def _with_ids(self, track: Track, event_id: int) -> Track:
        uid, revision = self.db.rows("SELECT uid, revision FROM events WHERE id = ?", event_id)[0]
        return replace(track, event=replace(track.event, id=event_id, uid=uid, revision=revision))

    def _select(self, condition: str, value: object) -> list[Track]:
        if not (rows := self.rows(f"SELECT * FROM events WHERE {condition} ORDER BY id", value)):
            return []
        with self.db.explained("read"):
            return [_track(self.move, *row) for row in rows]


def _moved(frame: Frame, transform: Array) -> Frame:
    return replace(frame, pose=transform @ frame.pose) if frame.has_pose else frame


def _columns(track: Track, move: Array) -> tuple[Any, ...]:
    event, own_columns = track.event, ("id", "state", "uid", "revision")
    facts = {name: value for name, value in event.summary().items() if name not in own_columns}
    geometry = {
        "points": track.points.round(3).tolist(),
        "gone": np.flatnonzero(track.gone).tolist(),
        "viewpoints": track.viewpoints.round(3).tolist(),
        "weight": track.weight,
        "colour": track.colour.round(3).tolist(),
        "move": move.tolist(),
    }
    return event.state.value, json.dumps(facts), event.before, event.after, json.dumps(geometry)


def _track(
    move: Array,
    event_id: int,
    state: str,
    facts: str,
    before: bytes,
    after: bytes,
    geometry: str,
    uid: str,
    revision: int,
) -> Track:
    values: dict[str, Any] = {
        k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(facts).items()
    }
    values |= {
        "kind": Kind(values["kind"]),
        "located": Located(values["located"]),
        "region": Region(**values["region"]),
        "outline": tuple(map(tuple, values.get("outline", ()))),
        "uid": uid,
        "revision": revision,
    }
    if values["located"] is Located.UNKNOWN:
        values |= dict.fromkeys(("position", "size", "camera_position"), UNKNOWN)
        values["camera_orientation"] = (*UNKNOWN, math.nan)
    shape = json.loads(geometry)
    track = Track(
        Event(id=event_id, state=State(state), before=before, after=after, **values),
        np.array(shape["points"]),
        np.isin(np.arange(len(shape["points"])), shape["gone"]),
        np.array(shape["viewpoints"]),
        shape["weight"],
        np.array(shape["colour"]),
    )
    then = np.array(shape.get("move", np.eye(4)))
    return track if np.array_equal(then, move) else track.moved(move @ np.linalg.inv(then))
