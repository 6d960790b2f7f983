"""Edits to a map. Each happens whole or not at all, and can be undone until the map is purged."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from terdnet_ros.errors import MapError
from terdnet_ros.mapping.store import NO_EDIT, KeyframeStore

_LOG = logging.getLogger(__name__)
_EDITED_TABLES = ("standings", "zones")


class Edit(NamedTuple):
    id: int
    time: str  # UTC.
    summary: str


@contextmanager
def editing(store: KeyframeStore, summary: str) -> Iterator[int]:
    """Gives the id with which to add and retire."""
    with store.db.transaction():
        yield store.db.write("INSERT INTO edits VALUES (NULL, datetime(), ?)", summary)


def history(store: KeyframeStore) -> list[Edit]:
    return [Edit(*row) for row in store.db.rows("SELECT * FROM edits ORDER BY id")]


def undo_last(store: KeyframeStore) -> Edit:
    if not (edits := history(store)):
        raise MapError(f"The map in {store.folder} has no edit to undo.")
    last = edits[-1]
    with store.db.transaction():
        for table in _EDITED_TABLES:
            store.db.write(f"UPDATE {table} SET retired_by = NULL WHERE retired_by = ?", last.id)
            store.db.write(f"UPDATE {table} SET retired_by = {NO_EDIT} WHERE added_by = ?", last.id)
        store.db.write("DELETE FROM edits WHERE id = ?", last.id)
    return last


def retired_count(store: KeyframeStore) -> int:
    return int(store.db.value("SELECT count(retired_by) FROM standings"))


def purge(store: KeyframeStore) -> None:
    """Delete all that is retired, for good."""
    retired = "SELECT id FROM standings WHERE retired_by IS NOT NULL"
    with store.db.transaction():
        for table in ("pixels", "keyframes"):
            store.db.write(f"DELETE FROM {table} WHERE id IN ({retired})")
        for table in _EDITED_TABLES:
            store.db.write(f"DELETE FROM {table} WHERE retired_by IS NOT NULL")
        store.db.write("DELETE FROM edits")
    # SQLite copies the whole map for this, which must not happen in memory.
    store.db.write("PRAGMA temp_store = FILE")
    try:
        store.db.write("VACUUM")
    except MapError as error:
        _LOG.warning("%s. The file keeps its size, but new keyframes reuse the space.", error)
