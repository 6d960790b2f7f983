"""SQLite files with a format version, and frames as their columns."""

import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from terdnet_ros.errors import MapError
from terdnet_ros.frames import NO_POSE, Array, Camera, Frame

# A damaged row can hold a value of any type.
_FAULTS = (sqlite3.Error, OSError, ValueError, TypeError, LookupError, OverflowError, cv2.error)

_SEAL = b"CRC4"  # Where a row has no checksum of its own, this and a CRC-32 may follow its JPEG.


@dataclass(frozen=True)
class Format:
    noun: str
    mark: bytes  # Four bytes, for SQLite's application_id.
    version: int
    tables: Mapping[str, str]  # Their columns, by name.
    # Brings an older file's tables up to date: in place, or as copies in the schema `temp`.
    migrate: Callable[["Database", str], None] = lambda db, schema: None


def is_writable(path: Path) -> bool:
    """SQLite's journal goes beside the file."""
    return all(os.access(part, os.W_OK) for part in (path.parent, *[path] * path.exists()))


class Database:
    def __init__(self, path: Path | None, file_format: Format) -> None:
        """Without a path, it lives in memory."""
        self._path, self._format = path, file_format
        self._mark = int.from_bytes(file_format.mark, "big")
        with self.explained("open"):
            # Even a reader opens read-write if it may, to roll back what a killed writer left.
            self._db = sqlite3.connect(
                path or ":memory:", isolation_level=None, check_same_thread=False
            )
        self._db.set_authorizer(_no_stored_code)
        try:
            self.rows("PRAGMA synchronous = EXTRA")
            self.rows("PRAGMA temp_store = MEMORY")
            self._checked_version()
        except MapError:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def in_memory(self) -> "Database":
        """A copy that may be changed."""
        copy = Database(None, self._format)
        with self.explained("read"):
            self._db.backup(copy._db)
        return copy

    def upgrade(self) -> None:
        """Create the tables or migrate them, all or none."""
        if self.version == self._format.version and not self.rows(
            "SELECT 1 FROM temp.sqlite_master"
        ):
            return
        with self.transaction():
            for (name,) in self.rows(
                "SELECT name FROM temp.sqlite_master WHERE name NOT LIKE 'sqlite%'"
            ):
                self.write(f"DROP TABLE temp.{name}")
            if (version := self._checked_version()) == self._format.version:
                return
            if version:
                self._format.migrate(self, "main")
            for name, columns in self._format.tables.items():
                self.write(f"CREATE TABLE IF NOT EXISTS {name} {columns}")
            self.write(f"PRAGMA application_id = {self._mark}")
            self.write(f"PRAGMA user_version = {self._format.version}")

    def upgrade_in_private(self) -> None:
        """For a reader. The file stays as it is, and migrated tables in memory hide its own."""
        if self.version < self._format.version:
            with self.explained("read"), self._db:
                self._db.execute("BEGIN")
                self._format.migrate(self, "temp")

    @property
    def version(self) -> int:
        """0 for an empty file."""
        return int(self.value("PRAGMA user_version"))

    def rows(self, query: str, *values: object) -> list[Any]:
        with self.explained("read"):
            return self._db.execute(query, values).fetchall()

    def value(self, query: str, *values: object) -> Any:
        return self.rows(query, *values)[0][0]

    def write(self, statement: str, *values: object) -> int:
        """Gives the id of the row that it inserted."""
        with self.explained("write to"):
            return self._db.execute(statement, values).lastrowid or 0

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One inside another is part of the outer."""
        if self._db.in_transaction:
            yield
            return
        with self.explained("write to"), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except _FAULTS as error:
            raise MapError(
                f"Cannot {action} the {self._format.noun} {self._path}: {error}"
            ) from error

    def _checked_version(self) -> int:
        noun, mark = self._format.noun, self.value("PRAGMA application_id")
        if mark != self._mark and self.value("SELECT count(*) FROM sqlite_master"):
            raise MapError(f"{self._path} is not a terdnet_ros {noun}.")
        if (version := self.version) > self._format.version:
            raise MapError(
                f"{self._path} has {noun} format {version}; upgrade terdnet_ros to use it."
            )
        return version


def _no_stored_code(*action: int | str | None) -> int:
    """The last names the trigger or view, if the action comes from one."""
    return sqlite3.SQLITE_OK if action[-1] is None else sqlite3.SQLITE_DENY


def frame_columns(frame: Frame) -> tuple[int, bytes, str | None, bytes, bytes | None]:
    """Stamp, pose, camera, image and depth."""
    depth = camera = None
    if frame.depth is not None:
        depth = png(np.where(frame.depth < 65.535, np.rint(frame.depth * 1000), 0).astype("u2"))
    if frame.camera is not None:
        camera = json.dumps({**asdict(frame.camera), "K": frame.camera.K.tolist()})
    return (
        frame.stamp,
        pose_bytes(frame.pose),
        camera,
        jpeg(frame.image),
        depth,
    )


def frame_from(stamp: int, pose: bytes, camera: str, image: bytes, depth: bytes | None) -> Frame:
    metres = None if depth is None else pixels_from(depth).astype(np.float32) / 1000
    return Frame(
        stamp,
        pixels_from(image),
        poses_from(pose)[0] if any(pose) else NO_POSE,
        camera_from(camera),
        metres,
    )


def jpeg(image: Array, quality: int = 95) -> bytes:
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def png(plane: Array) -> bytes:
    return cv2.imencode(".png", plane)[1].tobytes()


def pixels_from(data: bytes) -> Array:
    """RGB, or one plane."""
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None or (data.startswith(b"\xff\xd8") and not _is_whole(data)):
        raise ValueError("its image is damaged")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if image.ndim == 3 else image


def pose_bytes(pose: Array) -> bytes:
    return pose.astype("<f8").tobytes()


def poses_from(data: bytes) -> Array:
    return np.frombuffer(data, "<f8").reshape(-1, 4, 4)


def _is_whole(image: bytes) -> bool:
    if image[-8:-4] == _SEAL:
        return zlib.crc32(image[:-8]) == int.from_bytes(image[-4:], "little")
    return image.endswith(b"\xff\xd9")


def camera_from(text: str | None) -> Camera | None:
    if text is None:
        return None
    fields = json.loads(text)
    K = np.array(fields["K"], float).reshape(3, 3)
    return Camera(**{**fields, "K": K, "distortion": tuple(fields["distortion"])})
