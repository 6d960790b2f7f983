"""The keyframe map on disk: one SQLite file in the map's folder."""

import fcntl
import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from terdnet_ros.errors import MapError
from terdnet_ros.frames import Array, Frame
from terdnet_ros.mapping.columns import frame_columns, frame_from, pixels_from, poses_from
from terdnet_ros.mapping.database import Database, Format, is_writable
from terdnet_ros.mapping.trajectory import are_rigid

_LOG = logging.getLogger(__name__)
FILE_NAME = "map.sqlite3"
NO_EDIT = 0  # In `retired_by`: out of use, and no undo brings it back.

_FORMAT = Format(
    "map",
    b"TERD",
    (
        (
            "properties (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
            "keyframes (id INTEGER PRIMARY KEY AUTOINCREMENT, stamp INTEGER NOT NULL,"
            " pose BLOB NOT NULL, camera TEXT)",
            # Pixels have a table of their own, so that opening a map reads none of them.
            "pixels (id INTEGER PRIMARY KEY REFERENCES keyframes, image BLOB NOT NULL, depth BLOB)",
        ),
        (
            "edits (id INTEGER PRIMARY KEY AUTOINCREMENT, time TEXT NOT NULL,"
            " summary TEXT NOT NULL)",
            "standings (id INTEGER PRIMARY KEY, appearance TEXT NOT NULL DEFAULT '',"
            " generation INTEGER NOT NULL DEFAULT 0, added_by INTEGER, retired_by INTEGER)",
            "zones (id INTEGER PRIMARY KEY AUTOINCREMENT, box TEXT, mask BLOB,"
            " added_by INTEGER, retired_by INTEGER)",
        ),
    ),
)
_IN_USE = "keyframes LEFT JOIN standings USING (id) WHERE retired_by IS NULL"


class Standing(NamedTuple):
    appearance: str = ""
    # 0 if someone asked for the keyframe. Mode auto counts up with each stretch that it records.
    generation: int = 0


class KeyframeStore:
    """A keyframe is on disk, whole, by the time `add` returns. One writer at a time."""

    def __init__(self, folder: Path, *, write_in_frame: str | None = None) -> None:
        """Open for reading or, given the name of the map frame, for writing too."""
        self.folder = folder
        self.path = folder / FILE_NAME
        with ExitStack() as cleanup:
            if write_in_frame is not None:
                self._lock(cleanup)
            elif not self.path.is_file():
                raise MapError(self._no_map)
            self.db = Database(self.path, _FORMAT)
            cleanup.callback(self.db.close)
            if write_in_frame is not None:
                self._prepare(write_in_frame)
            elif self.db.version:
                self.db.only_read()
            else:
                raise MapError(self._no_map)
            with self.db.explained("read the frame of"):
                query = "SELECT value FROM properties WHERE name = 'frame'"
                self.map_frame = str(self.db.value(query))
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def __len__(self) -> int:
        return int(self.db.value(f"SELECT count(*) FROM {_IN_USE}"))

    @property
    def is_blank(self) -> bool:
        """It has no keyframe, not even a retired one."""
        return not self.db.rows("SELECT 1 FROM keyframes LIMIT 1")

    def add(self, frame: Frame, standing: Standing | None = None, edit: int | None = None) -> int:
        columns = frame_columns(frame)
        with self.db.transaction():
            added = self.db.write("INSERT INTO keyframes VALUES (NULL, ?, ?, ?)", *columns[:3])
            self.db.write("INSERT INTO pixels VALUES (?, ?, ?)", added, *columns[3:])
            row = (added, *(standing or Standing()), edit)
            self.db.write("INSERT INTO standings VALUES (?, ?, ?, ?, NULL)", *row)
        return added

    def retire(self, ids: Iterable[int], edit: int = NO_EDIT) -> None:
        """They stay in the file, out of use."""
        with self.db.transaction():
            for keyframe_id in ids:
                self.db.write("INSERT OR IGNORE INTO standings (id) VALUES (?)", keyframe_id)
                self.db.write("UPDATE standings SET retired_by = ? WHERE id = ?", edit, keyframe_id)

    def poses(self) -> tuple[list[int], Array]:
        """The ids of the keyframes in use, and their poses (N, 4, 4)."""
        pose = "iif(typeof(pose) = 'blob' AND length(pose) = 128, pose, zeroblob(128))"
        rows = self.db.rows(f"SELECT id, {pose} FROM {_IN_USE} ORDER BY id")
        ids = np.array([row[0] for row in rows], int)
        poses = poses_from(b"".join(row[1] for row in rows))
        is_sound = are_rigid(poses)
        if damaged := ids[~is_sound].tolist():
            _LOG.warning(
                "In %s, keyframes with a damaged pose are left out: %.80s", self.path, damaged
            )
        return ids[is_sound].tolist(), poses[is_sound]

    def standings(self) -> dict[int, Standing]:
        """Retired keyframes have one too."""
        rows = self.db.rows(
            "SELECT id, coalesce(appearance, ''), coalesce(generation, 0)"
            " FROM keyframes LEFT JOIN standings USING (id)"
        )
        shared = cache(Standing)  # A large map has few different ones.
        return {row[0]: shared(row[1], row[2]) for row in rows}

    def load(self, keyframe_id: int) -> Frame:
        query = "SELECT stamp, pose, camera, image, depth FROM keyframes JOIN pixels USING (id)"
        with self.db.explained(f"read keyframe {keyframe_id} of"):
            if not (rows := self.db.rows(f"{query} WHERE id = ?", keyframe_id)):
                raise ValueError("it is missing")
            return frame_from(*rows[0])

    def jpeg_of(self, keyframe_id: int) -> bytes:
        with self.db.explained(f"read keyframe {keyframe_id} of"):
            if not (rows := self.db.rows("SELECT image FROM pixels WHERE id = ?", keyframe_id)):
                raise ValueError("it is missing")
            return rows[0][0]

    def image_of(self, keyframe_id: int) -> Array:
        with self.db.explained(f"read keyframe {keyframe_id} of"):
            return pixels_from(self.jpeg_of(keyframe_id))

    @property
    def _no_map(self) -> str:
        return f"There is no map in {self.folder}. Record one first, or run `terdnet map build`."

    def _lock(self, cleanup: ExitStack) -> None:
        # The kernel drops this lock with the process, so a kill leaves none behind.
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

    def _prepare(self, map_frame: str) -> None:
        with self.db.transaction():
            self.db.upgrade()
            if self.is_blank:
                self.db.write("REPLACE INTO properties VALUES ('frame', ?)", map_frame)
