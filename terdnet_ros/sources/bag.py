"""Reading the messages of a ROS 1 or ROS 2 bag, without ROS."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from terdnet_ros.errors import InputError
from terdnet_ros.frames import NANOSECONDS
from terdnet_ros.sources.messages import Message


def absolute(topic: str) -> str:
    return "/" + topic.lstrip("/")


class Bag:
    """Topics are named with a leading slash, however they were recorded."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.exists():
            raise InputError(f"There is no bag at {path}.")
        with self._explained():
            self._reader = AnyReader([path], default_typestore=get_typestore(Stores.ROS2_HUMBLE))
            self._reader.open()
        self._connections = [c for c in self._reader.connections if c.msgcount]
        self.types = {absolute(c.topic): c.msgtype for c in self._connections}
        self.start, self.end = self._reader.start_time, self._reader.end_time

    def __enter__(self) -> "Bag":
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    def topics(self, *types: str) -> list[str]:
        return sorted(topic for topic, kind in self.types.items() if kind in types)

    def count(self, topic: str) -> int:
        return sum(c.msgcount for c in self._connections if absolute(c.topic) == topic)

    def messages(
        self, topics: Collection[str], start: int | None = None, stop: int | None = None
    ) -> Iterator[tuple[str, int, Message]]:
        """Topic, time of recording and message, in the order of recording."""
        return self._read(topics, start, stop, self._reader.deserialize)

    def serialised(
        self, topics: Collection[str], start: int | None = None, stop: int | None = None
    ) -> Iterator[tuple[str, int, bytes]]:
        """The same, with each message as ROS 2 would send it."""
        if self._reader.is2:
            return self._read(topics, start, stop, lambda data, _: bytes(data))
        to_cdr = self._reader.typestore.ros1_to_cdr
        return self._read(topics, start, stop, lambda data, kind: bytes(to_cdr(data, kind)))

    def span(self, start: float, end: float | None) -> tuple[int, int]:
        """The times of recording that lie so many seconds into the bag."""
        last = self.end if end is None else min(self.start + int(end * NANOSECONDS), self.end)
        return self.start + int(start * NANOSECONDS), last

    def first(self, topic: str) -> Message:
        return next(self.messages([topic]))[2]

    def _read(
        self,
        topics: Collection[str],
        start: int | None,
        stop: int | None,
        convert: Callable[[bytes, str], Any],
    ) -> Iterator[tuple[str, int, Any]]:
        connections = [c for c in self._connections if absolute(c.topic) in topics]
        if not connections:  # To rosbags, none means all.
            return
        with self._explained():
            for connection, time, data in self._reader.messages(connections, start, stop):
                yield absolute(connection.topic), time, convert(data, connection.msgtype)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each storage and compression library has errors of its own.
            raise InputError(f"Cannot read the bag {self.path}: {error}") from error
