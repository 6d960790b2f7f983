"""The keyframe map on disk: one SQLite file in the map's folder."""

import fcntl
import logging
import math
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from terdnet_ros.errors import MapError
from terdnet_ros.frames import NANOSECONDS, Array, Frame
from terdnet_ros.geometry.poses import are_rigid
from terdnet_ros.mapping.database import (
    Database,
    Format,
    camera_from,
    frame_columns,
    frame_from,
    is_writable,
    pose_bytes,
    poses_from,
)

_LOG = logging.getLogger(__name__)
FILE_NAME = "map.sqlite3"
NO_FRAME = ""  # That of a map without poses, whose keyframes are set out along x in their order.
NO_EDIT = 0  # In `retired_by`: out of use, and no undo brings it back.
_EDITED_TABLES = ("keyframes", "zones")
# Two keyframes further apart than either are not one stride of a drive, but two stops.
MAX_STRIDE_M, _MAX_STRIDE_S = 4.0, 2.0
_SOUND_POSE = "iif(typeof(pose) = 'blob' AND length(pose) = 128, pose, zeroblob(128))"


class Session(NamedTuple):
    """One unbroken stretch of recording."""

    number: int = 0
    appearance: str = ""
    automatic: bool = False  # Mode auto recorded it, and nobody vouched that all was normal.


class Keyframe(NamedTuple):
    """What is known of one without its pose and its pixels."""

    session: Session
    stamp: int
    zoom: float | None  # As `Frame.zoom`.
    reach: float  # Metres to the nearer of its neighbours in a drive, or 0.


class Edit(NamedTuple):
    id: int
    time: str  # UTC.
    summary: str


class KeyframeStore:
    """A keyframe is on disk, whole, by the time `add` returns. One writer at a time."""

    def __init__(self, folder: Path, *, write_in_frame: str | None = None) -> None:
        """Open for reading or, given the name of the map frame, for writing too."""
        self.folder, self.path = folder, folder / FILE_NAME
        self._is_writer = write_in_frame is not None
        no_map = f"There is no map in {folder}. Record one first, or run `terdnet map build`."
        with ExitStack() as cleanup:
            if self._is_writer:
                cleanup.enter_context(self._locked())
            elif not self.path.is_file():
                raise MapError(no_map)
            self.db = Database(self.path, _FORMAT)
            cleanup.callback(self.db.close)
            if not (self._is_writer or self.db.version):
                raise MapError(no_map)
            if self._is_writer:
                with self.db.transaction():
                    self.db.upgrade()
                    if self.is_blank:
                        self.db.write("REPLACE INTO properties VALUES ('frame', ?)", write_in_frame)
            else:
                self.db.upgrade_in_private()
            with self.db.explained("read the frame of"):
                self.map_frame = str(
                    self.db.value("SELECT value FROM properties WHERE name = 'frame'")
                )
            self.read_move()
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def __len__(self) -> int:
        return int(self.db.value("SELECT count(*) FROM keyframes WHERE retired_by IS NULL"))

    def read_move(self) -> None:
        """Realigning rewrites nothing: `move` takes the stored poses into today's map frame."""
        rows = self.db.rows("SELECT transform FROM moves ORDER BY edit DESC LIMIT 1")
        with self.db.explained("read the realignment of"):
            self.move: Array = poses_from(rows[0][0])[0] if rows else np.eye(4)

    def realign(self, transform: Array, edit: int) -> None:
        self.db.write("INSERT INTO moves VALUES (?, ?)", edit, pose_bytes(transform @ self.move))

    @property
    def is_blank(self) -> bool:
        """It has no keyframe, not even a retired one."""
        return not self.db.rows("SELECT 1 FROM keyframes LIMIT 1")

    def poses(self) -> tuple[list[int], Array]:
        """The ids of the keyframes in use, and their poses (N, 4, 4)."""
        rows = self.db.rows(
            f"SELECT id, {_SOUND_POSE} FROM keyframes WHERE retired_by IS NULL ORDER BY id"
        )
        ids = np.array([row[0] for row in rows], int)
        poses = poses_from(b"".join(row[1] for row in rows))
        is_sound = are_rigid(poses)
        if damaged := ids[~is_sound].tolist():
            _LOG.warning(
                "In %s, keyframes with a damaged pose are left out: %.80s", self.path, damaged
            )
        return ids[is_sound].tolist(), self.move @ poses[is_sound]

    def keyframes(self) -> dict[int, Keyframe]:
        """Retired ones too."""
        rows = self.db.rows(
            "SELECT id, CAST(session AS INTEGER), appearance, automatic,"
            " CAST(stamp AS INTEGER), CAST(zoom AS REAL), CAST(reach AS REAL) FROM keyframes"
        )
        shared = cache(Session)  # A large map has few different ones.
        return {row[0]: Keyframe(shared(*row[1:4]), *row[4:]) for row in rows}

    def checksums(self) -> dict[int, int]:
        """By keyframe, retired ones too. The stamp stands in for one that was never taken."""
        return dict(
            self.db.rows("SELECT id, CAST(coalesce(checksum, stamp) AS INTEGER) FROM keyframes")
        )

    def load(self, keyframe_id: int) -> Frame:
        query = (
            "SELECT stamp, pose, camera, depth FROM keyframes JOIN pixels USING (id) WHERE id = ?"
        )
        image = self.load_jpeg(keyframe_id)
        with self.db.explained(f"read keyframe {keyframe_id} of"):
            stamp, pose, camera, depth = self.db.rows(query, keyframe_id)[0]
            frame = frame_from(stamp, pose, camera, image, depth)
            return replace(frame, pose=self.move @ frame.pose)

    def load_jpeg(self, keyframe_id: int) -> bytes:
        """One with a flipped bit would still decode, and show as change."""
        query = "SELECT image, checksum FROM keyframes JOIN pixels USING (id) WHERE id = ?"
        with self.db.explained(f"read keyframe {keyframe_id} of"):
            if not (rows := self.db.rows(query, keyframe_id)):
                raise ValueError("it is missing")
            image, checksum = rows[0]
            if checksum not in (None, zlib.crc32(image)):
                raise ValueError("its image is damaged")
            return image

    def add(
        self,
        frame: Frame,
        session: Session | None = None,
        reach: float = 0,
        edit: int | None = None,
    ) -> int:
        stamp, pose, camera, image, depth = frame_columns(
            replace(frame, pose=np.linalg.solve(self.move, frame.pose))
        )
        row = (
            stamp,
            pose,
            camera,
            *(session or Session()),
            frame.zoom,
            reach,
            zlib.crc32(image),
            edit,
        )
        with self.db.transaction():
            added = self.db.write(
                f"INSERT INTO keyframes VALUES (NULL, {'?, ' * len(row)}NULL)", *row
            )
            self.db.write("INSERT INTO pixels VALUES (?, ?, ?)", added, image, depth)
        return added

    def set_reach(self, keyframe_id: int, reach: float) -> None:
        self.db.write("UPDATE keyframes SET reach = ? WHERE id = ?", reach, keyframe_id)

    def set_pose(self, keyframe_id: int, pose: Array) -> None:
        stored = pose_bytes(np.linalg.solve(self.move, pose))
        self.db.write("UPDATE keyframes SET pose = ? WHERE id = ?", stored, keyframe_id)

    def retire(self, ids: Iterable[int], edit: int = NO_EDIT) -> None:
        """They stay in the file, out of use."""
        with self.db.transaction():
            for keyframe_id in ids:
                self.db.write("UPDATE keyframes SET retired_by = ? WHERE id = ?", edit, keyframe_id)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A reader is the writer for this long."""
        with ExitStack() as stack:
            if not self._is_writer:
                stack.enter_context(self._locked())
                stack.callback(setattr, self, "_is_writer", False)
                self._is_writer = True
                self.db.upgrade()
            yield

    @contextmanager
    def edit(self, summary: str) -> Iterator[int]:
        """It happens whole or not at all. Gives the id with which to add and retire."""
        with self.writing(), self.db.transaction():
            yield self.db.write("INSERT INTO edits VALUES (NULL, datetime(), ?)", summary)
        self.read_move()

    def history(self) -> list[Edit]:
        return [Edit(*row) for row in self.db.rows("SELECT * FROM edits ORDER BY id")]

    def undo(self) -> Edit:
        with self.writing(), self.db.transaction():
            if not (edits := self.history()):
                raise MapError(f"The map in {self.folder} has no edit to undo.")
            last = edits[-1]
            for table in _EDITED_TABLES:
                self.db.write(f"UPDATE {table} SET retired_by = NULL WHERE retired_by = ?", last.id)
                self.db.write(
                    f"UPDATE {table} SET retired_by = {NO_EDIT} WHERE added_by = ?", last.id
                )
            self.db.write("DELETE FROM moves WHERE edit = ?", last.id)
            self.db.write("DELETE FROM edits WHERE id = ?", last.id)
        self.read_move()
        return last

    def count_retired(self) -> int:
        return int(self.db.value("SELECT count(retired_by) FROM keyframes"))

    def purge(self) -> None:
        """Delete all that is retired, for good."""
        retired = "SELECT id FROM keyframes WHERE retired_by IS NOT NULL"
        with self.writing():
            with self.db.transaction():
                self.db.write(f"DELETE FROM pixels WHERE id IN ({retired})")
                for table in _EDITED_TABLES:
                    self.db.write(f"DELETE FROM {table} WHERE retired_by IS NOT NULL")
                self.db.write("DELETE FROM edits")
            # SQLite copies the whole map for this, which must not happen in memory.
            self.db.write("PRAGMA temp_store = FILE")
            try:
                self.db.write("VACUUM")
            except MapError as error:
                _LOG.warning(
                    "%s. The file keeps its size, but new keyframes reuse the space.", error
                )

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # The kernel drops this lock with the process, so a kill leaves none behind.
        with ExitStack() as cleanup:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                descriptor = os.open(self.folder, os.O_RDONLY)
                cleanup.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise MapError(
                    f"Another process is recording into {self.folder}. "
                    "Stop it, use its services, choose another map, or use mode detect."
                ) from None
            except OSError as error:
                raise MapError(f"Cannot open the map in {self.folder}: {error}") from error
            if not is_writable(self.path):
                raise MapError(
                    f"The map in {self.folder} is read-only. Allow writing, or use mode detect."
                )
            yield


def measure_stride(stamps: tuple[int, int], poses: tuple[Array, Array]) -> float:
    """The metres between two keyframes in a row, or 0 if the camera did not just drive on."""
    metres = math.dist(poses[0][:3, 3], poses[1][:3, 3])
    is_one_drive = 0 <= stamps[1] - stamps[0] <= _MAX_STRIDE_S * NANOSECONDS
    return metres if is_one_drive and metres <= MAX_STRIDE_M else 0.0


def _migrate(db: Database, schema: str) -> None:
    """No pixel is rewritten."""
    if db.version < 3:
        _gather_keyframes(db, schema)
    db.write(f"CREATE TABLE {schema}.moves {_FORMAT.tables['moves']}")


def _gather_keyframes(db: Database, schema: str) -> None:
    """From formats 1 and 2, which differ only in the tables that 1 lacks."""
    standings = (
        "main.standings"
        if db.version == 2
        else "(SELECT 0 id, '' appearance, 0 generation, NULL added_by, NULL retired_by)"
    )
    rows = db.rows(
        "SELECT id, stamp, pose, camera, coalesce(generation, 0), coalesce(appearance, ''),"
        f" added_by, retired_by FROM main.keyframes LEFT JOIN {standings} USING (id) ORDER BY id"
    )
    poses = poses_from(
        b"".join(row[0] for row in db.rows(f"SELECT {_SOUND_POSE} FROM main.keyframes ORDER BY id"))
    )
    reaches = [0.0] * len(rows)
    for a, b in pairwise(
        i for i, row in enumerate(rows) if row[7] is None and isinstance(row[1], int)
    ):
        if stride := measure_stride((rows[a][1], rows[b][1]), (poses[a], poses[b])):
            reaches[a], reaches[b] = min(reaches[a] or stride, stride), stride
    last_ids = db.rows("SELECT seq FROM main.sqlite_sequence WHERE name = 'keyframes'")
    if schema == "main":
        db.write("DROP TABLE keyframes")
        db.write("DROP TABLE IF EXISTS standings")
    for name in ("keyframes", "edits", "zones")[: 1 if db.version == 2 else 3]:
        db.write(f"CREATE TABLE {schema}.{name} {_FORMAT.tables[name]}")
    for last in last_ids:  # An event may name a purged keyframe, so no id comes twice.
        db.write(f"INSERT INTO {schema}.sqlite_sequence VALUES ('keyframes', ?)", *last)
    zooms = cache(_stored_zoom)
    for (*head, camera, generation, appearance, added_by, retired_by), reach in zip(
        rows, reaches, strict=True
    ):
        row = (
            *head,
            camera,
            generation,
            appearance,
            generation > 0,
            zooms(camera),
            reach,
            None,
            added_by,
            retired_by,
        )
        db.write(f"INSERT INTO {schema}.keyframes VALUES ({', '.join('?' * len(row))})", *row)


def _stored_zoom(camera: str | None) -> float | None:
    try:
        return parsed.zoom if (parsed := camera_from(camera)) else None
    except (ValueError, TypeError, LookupError):
        return None  # Loading that keyframe names the damage.


_FORMAT = Format(
    "map",
    b"TERD",
    4,
    {
        "properties": "(name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        "keyframes": "(id INTEGER PRIMARY KEY AUTOINCREMENT, stamp INTEGER NOT NULL,"
        " pose BLOB NOT NULL, camera TEXT, session INTEGER NOT NULL, appearance TEXT NOT NULL,"
        " automatic INTEGER NOT NULL, zoom REAL, reach REAL NOT NULL, checksum INTEGER,"
        " added_by INTEGER, retired_by INTEGER)",
        # Pixels have a table of their own, so that opening a map reads none of them.
        "pixels": "(id INTEGER PRIMARY KEY REFERENCES keyframes, image BLOB NOT NULL, depth BLOB)",
        "edits": "(id INTEGER PRIMARY KEY AUTOINCREMENT, time TEXT NOT NULL,"
        " summary TEXT NOT NULL)",
        "zones": "(id INTEGER PRIMARY KEY AUTOINCREMENT, box TEXT, mask BLOB,"
        " added_by INTEGER, retired_by INTEGER)",
        "moves": "(edit INTEGER PRIMARY KEY, transform BLOB NOT NULL)",
    },
    _migrate,
)
