"""The keyframe map on disk: one SQLite file in the map's folder."""

import fcntl
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

import cv2
import numpy as np

from terdnet_ros.errors import MapError
from terdnet_ros.frames import Array, Camera, Frame

FORMAT_VERSION = 1
FILE_NAME = "map.sqlite3"
_APPLICATION_ID = int.from_bytes(b"TERD", "big")
_JPEG_QUALITY = 95

# Pixels have a table of their own, so that opening a map reads none of them.
_SCHEMA = (
    "CREATE TABLE properties (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE keyframes"
    " (id INTEGER PRIMARY KEY AUTOINCREMENT, stamp INTEGER NOT NULL, pose BLOB NOT NULL,"
    " camera TEXT)",
    "CREATE TABLE pixels"
    " (id INTEGER PRIMARY KEY REFERENCES keyframes, image BLOB NOT NULL, depth BLOB)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class KeyframeStore:
    """A keyframe is on disk, whole, by the time `add` returns. One writer at a time."""

    def __init__(self, folder: Path, *, write_in_frame: str | None = None) -> None:
        """Open for reading or, given the name of the map frame, for writing too."""
        self.folder = folder
        self.path = folder / FILE_NAME
        with self._explained("open"), ExitStack() as cleanup:
            if write_in_frame is not None:
                self._lock(cleanup)
            elif not self.path.is_file():
                raise MapError(self._no_map)
            # Even a reader opens read-write if it may, to roll back what a killed writer left.
            self._db = sqlite3.connect(self.path, check_same_thread=False)
            cleanup.callback(self._db.close)
            self._db.execute("PRAGMA synchronous = EXTRA")
            if self._value("SELECT count(*) FROM sqlite_master") == 0:
                if write_in_frame is None:
                    raise MapError(self._no_map)
                self._create()
            self._check_format()
            if write_in_frame is None:
                self._db.execute("PRAGMA query_only = ON")
            elif len(self) == 0:
                with self._db:
                    self._db.execute(
                        "REPLACE INTO properties VALUES ('frame', ?)", [write_in_frame]
                    )
            self.map_frame = str(self._value("SELECT value FROM properties WHERE name = 'frame'"))
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def __len__(self) -> int:
        with self._explained("read"):
            return int(self._value("SELECT count(*) FROM keyframes"))

    def add(self, frame: Frame) -> int:
        bgr = cv2.cvtColor(frame.image, cv2.COLOR_RGB2BGR)
        image = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()
        depth = camera = None
        if frame.depth is not None:
            millimetres = np.where(frame.depth < 65.535, np.rint(frame.depth * 1000), 0)
            depth = cv2.imencode(".png", millimetres.astype(np.uint16))[1].tobytes()
        if frame.camera is not None:
            camera = json.dumps({**asdict(frame.camera), "K": frame.camera.K.tolist()})
        with self._explained("write to"), self._db:
            row = (frame.stamp, frame.pose.astype("<f8").tobytes(), camera)
            added = self._db.execute("INSERT INTO keyframes VALUES (NULL, ?, ?, ?)", row).lastrowid
            self._db.execute("INSERT INTO pixels VALUES (?, ?, ?)", (added, image, depth))
        return int(added or 0)

    def poses(self) -> tuple[list[int], Array]:
        """Every keyframe's id, and their poses (N, 4, 4)."""
        with self._explained("read"):
            rows = self._db.execute("SELECT id, pose FROM keyframes ORDER BY id").fetchall()
            return [row[0] for row in rows], _poses(b"".join(row[1] for row in rows))

    def load(self, keyframe_id: int) -> Frame:
        query = "SELECT stamp, pose, camera, image, depth FROM keyframes JOIN pixels USING (id)"
        with self._explained(f"read keyframe {keyframe_id} of"):
            row = self._db.execute(f"{query} WHERE id = ?", [keyframe_id]).fetchone()
            if row is None:
                raise ValueError("it is missing")
            stamp, pose, camera, image, depth = row
            return Frame(
                stamp,
                cv2.cvtColor(_pixels(image), cv2.COLOR_BGR2RGB),
                _poses(pose)[0],
                None if camera is None else _camera(camera),
                None if depth is None else _pixels(depth).astype(np.float32) / 1000,
            )

    @property
    def _no_map(self) -> str:
        return f"There is no map in {self.folder}. Record one first, or run `terdnet map build`."

    def _lock(self, cleanup: ExitStack) -> None:
        # The kernel drops this lock with the process, so a kill leaves none behind.
        self.folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.folder, os.O_RDONLY)
        cleanup.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MapError(
                f"Another process is recording into {self.folder}. "
                "Stop it, choose another map, or use mode detect."
            ) from None

    def _create(self) -> None:
        with self._db:
            for statement in ("BEGIN", *_SCHEMA, "INSERT INTO properties VALUES ('frame', '')"):
                self._db.execute(statement)

    def _check_format(self) -> None:
        if self._value("PRAGMA application_id") != _APPLICATION_ID:
            raise MapError(f"{self.path} is not a terdnet_ros map.")
        if (version := int(self._value("PRAGMA user_version"))) > FORMAT_VERSION:
            raise MapError(f"{self.path} has map format {version}; upgrade terdnet_ros to use it.")

    def _value(self, query: str) -> int | str:
        value: int | str = self._db.execute(query).fetchone()[0]
        return value

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, cv2.error) as error:
            raise MapError(f"Cannot {action} the map in {self.folder}: {error}") from error


def _poses(data: bytes) -> Array:
    return np.frombuffer(data, "<f8").reshape(-1, 4, 4)


def _pixels(data: bytes) -> Array:
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise ValueError("its image is damaged")
    return image


def _camera(text: str) -> Camera:
    fields = json.loads(text)
    return Camera(
        **{**fields, "K": np.array(fields["K"]), "distortion": tuple(fields["distortion"])}
    )
