"""When each place was last inspected and last seen normal, and why any was not."""

import time
from typing import NamedTuple

from terdnet_ros.events.store import EventStore
from terdnet_ros.frames import Array
from terdnet_ros.mapping.keyframe_map import KeyframeMap

_WRITING_PERIOD = 1.0  # Seconds. A kill loses no more, and that counts as not inspected.


class Inspection(NamedTuple):
    """Of one keyframe's place. Times are image stamps."""

    inspected: int | None = None
    normal: int | None = None
    tried: int = 0
    obstacle: str = ""  # Why the last try did not count, if it did not.


def read_inspections(events: EventStore) -> dict[int, Inspection]:
    return {row[0]: Inspection(*row[1:]) for row in events.rows("SELECT * FROM inspections")}


def read_faults(events: EventStore, since: int) -> dict[str, str]:
    return dict(events.rows("SELECT name, words FROM faults WHERE stamp >= ? ORDER BY name", since))


class Coverage:
    """A comparison inspects its keyframe's place, and those of the keyframes close to it."""

    def __init__(self, keyframes: KeyframeMap, events: EventStore) -> None:
        self._map, self._events = keyframes, events
        self._compared: dict[int, tuple[Array, float | None]] = {}  # Pose and zoom, by keyframe.
        self.checked: set[int] = set()  # In this run.
        self._unwritten: dict[int, Inspection] = {}
        self._faults: dict[str, tuple[str, int]] = {}
        self._written = time.monotonic()

    def add(
        self, keyframe_id: int, stamp: int, obstacle: str = "", *, is_normal: bool = False
    ) -> None:
        """With an obstacle, the frame could not have raised an event, and does not count."""
        view = self._map.poses[keyframe_id], self._map.keyframes[keyframe_id].zoom
        close = {match.keyframe_id for match in self._map.close_to(*view)}
        if not obstacle:
            self._compared[keyframe_id] = view
            self.checked |= close
        for own in close:
            old = self._unwritten.get(own, Inspection())
            inspected = old.inspected if obstacle else stamp
            normal = stamp if is_normal and not obstacle else old.normal
            self._unwritten[own] = Inspection(inspected, normal, stamp, obstacle)
        self._write_when_due()

    def note_fault(self, name: str, words: str, stamp: int) -> None:
        self._faults[name] = words, stamp
        self._write_when_due()

    def write(self) -> None:
        self._written = time.monotonic()
        if not (self._unwritten or self._faults):
            return
        (unwritten, faults), db = (self._unwritten, self._faults), self._events.db
        self._unwritten, self._faults = {}, {}
        with db.transaction():
            for keyframe_id, inspection in unwritten.items():
                db.write(
                    "INSERT INTO inspections VALUES (?, ?, ?, ?, ?) ON CONFLICT (keyframe)"
                    " DO UPDATE SET inspected = coalesce(excluded.inspected, inspected),"
                    " normal = coalesce(excluded.normal, normal), tried = excluded.tried,"
                    " obstacle = excluded.obstacle",
                    keyframe_id,
                    *inspection,
                )
            for name, fault in faults.items():
                db.write("REPLACE INTO faults VALUES (?, ?, ?)", name, *fault)

    def forget_all(self) -> None:
        """They are of a map that was deleted."""
        if self._events.rows("SELECT 1 FROM inspections LIMIT 1"):
            self._events.db.write("DELETE FROM inspections")

    def recount(self) -> None:
        """After an edit. A keyframe that replaced a checked one is checked too."""
        views = [(self._map.poses.get(i, pose), zoom) for i, (pose, zoom) in self._compared.items()]
        self.checked = {match.keyframe_id for view in views for match in self._map.close_to(*view)}

    def poses(self) -> dict[int, Array]:
        return self._map.poses.copy()  # Another thread may be recording.

    @property
    def percent(self) -> float:
        return 100 * len(self.checked) / max(len(self._map), 1)

    def _write_when_due(self) -> None:
        if time.monotonic() - self._written >= _WRITING_PERIOD:
            self.write()
