"""Reading the messages of a ROS 1 or ROS 2 bag, without ROS."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import zstandard

from terdnet_ros.errors import InputError
from terdnet_ros.frames import NANOSECONDS
from terdnet_ros.sources.bag_files import is_ros1, open_readers
from terdnet_ros.sources.messages import TF_TYPE, Message
from terdnet_ros.sources.route_bag import TYPES

_OLD_TYPES = {"tf/msg/tfMessage": TF_TYPE}


def absolute(topic: str) -> str:
    return "/" + topic.lstrip("/")


class Bag:
    """Topics are named with a leading slash, however they were recorded.

    Only standard messages are read, so the bag's own definitions are neither needed nor trusted.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._is_ros1 = path, is_ros1(path)
        if not path.exists():
            raise InputError(f"There is no bag at {path}.")
        with self._explained(), ExitStack() as cleanup:
            self._readers = open_readers(path, cleanup)
            self._cleanup = cleanup.pop_all()
        self._connections = [c for r in self._readers for c in r.connections if c.msgcount]
        self.types = {
            absolute(c.topic): _OLD_TYPES.get(c.msgtype, c.msgtype) for c in self._connections
        }
        self.start = min((reader.start_time for reader in self._readers), default=0)
        self.end = max((reader.end_time for reader in self._readers), default=0)

    def __enter__(self) -> "Bag":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def topics(self, *types: str) -> list[str]:
        return sorted(topic for topic, kind in self.types.items() if kind in types)

    def count(self, topic: str) -> int:
        return sum(c.msgcount for c in self._connections if absolute(c.topic) == topic)

    def messages(
        self, topics: Collection[str], start: int | None = None, stop: int | None = None
    ) -> Iterator[tuple[str, int, Message]]:
        """Topic, time of recording and message, in the order of recording."""
        for topic, time, data in self.serialised(topics, start, stop):
            with self._explained(f"a message on {topic} in the bag"):
                message = TYPES.deserialize_cdr(data, self.types[topic])
            yield topic, time, message

    def serialised(
        self, topics: Collection[str], start: int | None = None, stop: int | None = None
    ) -> Iterator[tuple[str, int, bytes]]:
        """The same, with each message as ROS 2 would send it."""
        for reader in self._readers:
            wanted = [c for c in reader.connections if c.msgcount and absolute(c.topic) in topics]
            with self._explained():
                # To rosbags, no connection means all.
                for connection, time, data in (
                    reader.messages(wanted, start, stop) if wanted else ()
                ):
                    topic = absolute(connection.topic)
                    yield topic, time, self._as_cdr(data, self.types[topic])

    def span(self, start: float, end: float | None) -> tuple[int, int]:
        """The times of recording that lie so many seconds into the bag."""
        length = self.end - self.start
        last = length if end is None else int(min(end * NANOSECONDS, length))
        return self.start + int(min(start * NANOSECONDS, length)), self.start + last

    def first(self, topic: str) -> Message:
        for _, _, message in self.messages([topic]):
            return message
        raise InputError(f"{self.path} lists {topic}, but its files hold no message of it.")

    def _as_cdr(self, data: bytes, kind: str) -> bytes:
        if self._is_ros1:
            return bytes(TYPES.ros1_to_cdr(data, kind))
        # Only metadata.yaml says that each message is compressed, and a bare file has none.
        return zstandard.decompress(data) if data[:4] == zstandard.FRAME_HEADER else bytes(data)

    @contextmanager
    def _explained(self, what: str = "the bag") -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each storage and compression library has errors of its own.
            raise InputError(f"Cannot read {what} {self.path}: {error}") from error
