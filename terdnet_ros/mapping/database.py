"""A SQLite file with a format version, as the map and the event store are."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2

from terdnet_ros.errors import MapError

# A damaged row can hold a value of any type.
_FAULTS = (sqlite3.Error, OSError, ValueError, TypeError, LookupError, OverflowError, cv2.error)


@dataclass(frozen=True)
class Format:
    noun: str
    mark: bytes  # Four bytes, for SQLite's application_id.
    tables: Sequence[Sequence[str]]  # Those that each version added, from version 1 on.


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
            self.version = self._checked_version()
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
        copy.version = self.version
        return copy

    def upgrade(self) -> None:
        """Add the tables of later versions, all or none."""
        if missing := self._missing_tables():
            with self.transaction():
                for table in missing:
                    self.write(f"CREATE TABLE {table}")
                self.write(f"PRAGMA application_id = {self._mark}")
                self.write(f"PRAGMA user_version = {len(self._format.tables)}")

    def only_read(self) -> None:
        """The file stays as it is, and the tables of later versions read as empty."""
        for table in self._missing_tables():
            self.write(f"CREATE TEMP TABLE {table}")
        self.write("PRAGMA query_only = ON")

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
        """0 for an empty file."""
        self.rows("PRAGMA synchronous = EXTRA")
        self.rows("PRAGMA temp_store = MEMORY")
        if not self.value("SELECT count(*) FROM sqlite_master"):
            return 0
        noun = self._format.noun
        if self.value("PRAGMA application_id") != self._mark:
            raise MapError(f"{self._path} is not a terdnet_ros {noun}.")
        if (version := self.value("PRAGMA user_version")) > len(self._format.tables):
            raise MapError(
                f"{self._path} has {noun} format {version}; upgrade terdnet_ros to use it."
            )
        return int(version)

    def _missing_tables(self) -> list[str]:
        return [table for added in self._format.tables[self.version :] for table in added]


def _no_stored_code(*action: int | str | None) -> int:
    """The last names the trigger or view, if the action comes from one."""
    return sqlite3.SQLITE_OK if action[-1] is None else sqlite3.SQLITE_DENY
