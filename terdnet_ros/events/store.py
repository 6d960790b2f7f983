"""Events on disk, with the frames that accepting one would put into the map."""

import json
import logging
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from terdnet_ros.errors import InputError, MapError
from terdnet_ros.events.track import Track
from terdnet_ros.frames import Array, Event, Frame, Kind, Located, Region, State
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

_LOG = logging.getLogger(__name__)
_FORMAT = Format(
    "event store",
    b"TERE",
    1,
    {
        "events": "(id INTEGER PRIMARY KEY AUTOINCREMENT, state TEXT NOT NULL,"
        " facts TEXT NOT NULL, before BLOB NOT NULL, after BLOB NOT NULL,"
        " geometry TEXT NOT NULL)",
        "snapshots": "(event INTEGER NOT NULL, keyframe INTEGER NOT NULL, stamp INTEGER NOT NULL,"
        " pose BLOB NOT NULL, camera TEXT, image BLOB NOT NULL, depth BLOB,"
        " before BLOB NOT NULL, mask BLOB NOT NULL, UNIQUE (event, pose))",
    },
)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A frame that shows an event."""

    keyframe_id: int
    frame: Frame
    before: Array  # The keyframe in this frame's view, at the working size.
    mask: Array


class EventStore:
    """The file is made with the first event."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def close(self) -> None:
        if self._is_open:
            self._db.close()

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
        """Gives it an id."""
        added = self._db.write("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", *_columns(track))
        return replace(track, event=replace(track.event, id=added))

    def update(self, track: Track) -> None:
        """An event that has ended stays as it is, whoever ended it."""
        with self._db.transaction():
            self._db.write(
                "UPDATE events SET (state, facts, before, after, geometry) = (?, ?, ?, ?, ?)"
                " WHERE id = ? AND state = 'open'",
                *_columns(track),
                track.event.id,
            )
            if track.event.state is not State.OPEN:
                self._db.write("DELETE FROM snapshots WHERE event = ?", track.event.id)

    def end(self, track: Track, state: State, stamp: int | None = None) -> Event:
        event = replace(track.event, state=state, cleared=stamp)
        self.update(replace(track, event=event))
        return event

    def add_snapshot(self, event_id: int, snapshot: Snapshot) -> None:
        row = (*frame_columns(snapshot.frame), jpeg(snapshot.before), png(snapshot.mask))
        statement = "REPLACE INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        self._db.write(statement, event_id, snapshot.keyframe_id, *row)

    def snapshot_poses(self, event_id: int) -> Array:
        rows = self._db.rows("SELECT pose FROM snapshots WHERE event = ?", event_id)
        return poses_from(b"".join(row[0] for row in rows))

    def snapshots(self, event_id: int) -> list[Snapshot]:
        rows = self._db.rows("SELECT * FROM snapshots WHERE event = ? ORDER BY rowid", event_id)
        with self._db.explained("read"):
            return [
                Snapshot(keyframe_id, frame_from(*frame), pixels_from(before), pixels_from(mask))
                for _, keyframe_id, *frame, before, mask in rows
            ]

    def check_writable(self) -> None:
        if self.path.exists() and not is_writable(self.path):
            raise MapError(f"{self.path} is read-only, so its events cannot be settled.")

    @property
    def _is_open(self) -> bool:
        return "_db" in vars(self)

    @cached_property
    def _db(self) -> Database:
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

    def _select(self, condition: str, value: object) -> list[Track]:
        if not (self._is_open or self.path.exists()):
            return []
        rows = self._db.rows(f"SELECT * FROM events WHERE {condition} ORDER BY id", value)
        with self._db.explained("read"):
            return [_track(*row) for row in rows]


def _columns(track: Track) -> tuple[Any, ...]:
    event = track.event
    facts = {name: value for name, value in event.summary().items() if name not in ("id", "state")}
    geometry = {
        "points": track.points.round(3).tolist(),
        "gone": np.flatnonzero(track.gone).tolist(),
        "viewpoints": track.viewpoints.round(3).tolist(),
        "weight": track.weight,
        "colour": track.colour.round(3).tolist(),
    }
    return event.state.value, json.dumps(facts), event.before, event.after, json.dumps(geometry)


def _track(
    event_id: int, state: str, facts: str, before: bytes, after: bytes, geometry: str
) -> Track:
    values: dict[str, Any] = {
        k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(facts).items()
    }
    values |= {
        "kind": Kind(values["kind"]),
        "located": Located(values["located"]),
        "region": Region(**values["region"]),
    }
    shape = json.loads(geometry)
    return Track(
        Event(id=event_id, state=State(state), before=before, after=after, **values),
        np.array(shape["points"]),
        np.isin(np.arange(len(shape["points"])), shape["gone"]),
        np.array(shape["viewpoints"]),
        shape["weight"],
        np.array(shape["colour"]),
    )
