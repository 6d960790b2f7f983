"""Reading ROS 1 and ROS 2 bags, whole or cut off."""

import logging
import shutil
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import yaml
import zstandard
from mcap.records import Channel, Schema
from mcap.records import Message as McapMessage
from mcap.stream_reader import StreamReader
from mcap.writer import CompressionType, Writer
from rosbags import rosbag1, rosbag2
from rosbags.rosbag1.reader import Header, RecordType, decompressors, read_bytes, read_uint32
from rosbags.typesys.msg import normalize_msgtype

from terdnet_ros.errors import InputError
from terdnet_ros.frames import NANOSECONDS
from terdnet_ros.inputs.messages import TF_TYPE, Message
from terdnet_ros.inputs.writing import TYPES

Record = tuple[str, str, int, bytes]  # Topic, type, time of recording and serialised message.

_LOG = logging.getLogger(__name__)
_ROS1_SUFFIXES = (".bag", ".bag.active")
_ROS2_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
Reader = rosbag1.Reader | rosbag2.Reader

_OLD_TYPES = {"tf/msg/tfMessage": TF_TYPE}


def salvage(damaged: Path, target: Path) -> int:
    """Copy all that comes before the damage into an indexed MCAP file, and count it."""
    channels: dict[tuple[str, str], int] = {}
    count = 0
    with target.open("wb") as file:
        writer = Writer(file, compression=CompressionType.LZ4)
        writer.start("ros2")
        for topic, kind, time, data in _until_damage(damaged):
            if (topic, kind) not in channels:
                schema = writer.register_schema(kind, "ros2msg", b"")
                channels[topic, kind] = writer.register_channel(topic, "cdr", schema)
            writer.add_message(channels[topic, kind], time, data, time)
            count += 1
        writer.finish()
    return count


def _until_damage(path: Path) -> Iterator[Record]:
    read = {".mcap": _mcap_records, ".db3": _sqlite_records}.get(path.suffix, _ros1_records)
    with suppress(Exception):  # What follows the damage can fail a parser in any way.
        yield from read(path)


def _mcap_records(path: Path) -> Iterator[Record]:
    kinds, channels = {}, {}
    with path.open("rb") as file:
        for record in StreamReader(file, validate_crcs=True).records:
            if isinstance(record, Schema):
                kinds[record.id] = record.name
            elif isinstance(record, Channel):
                channels[record.id] = record.topic, kinds.get(record.schema_id, "")
            elif isinstance(record, McapMessage):
                yield *channels[record.channel_id], record.log_time, record.data


def _sqlite_records(path: Path) -> Iterator[Record]:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as db:
        # Otherwise a file that is shorter than its header says is refused as a whole.
        db.execute("PRAGMA writable_schema = ON")
        yield from db.execute(
            "SELECT name, type, timestamp, data FROM messages"
            " CROSS JOIN topics ON topic_id = topics.id ORDER BY messages.id"
        )


def _ros1_records(path: Path) -> Iterator[Record]:
    connections = {}
    with path.open("rb") as file:
        file.read(len("#ROSBAG V2.0\n"))
        for header, data in _ros1_parts(file):
            if header.get_uint8("op") == RecordType.CONNECTION:
                kind = normalize_msgtype(Header.read(_sized(data)).get_string("type"))
                connections[header["conn"]] = header.get_string("topic"), kind
            elif header.get_uint8("op") == RecordType.MSGDATA:
                yield *connections[header["conn"]], header.get_time("time"), data


def _ros1_parts(file: BinaryIO) -> Iterator[tuple[Header, bytes]]:
    while file.read(1):
        file.seek(-1, 1)
        header, size = Header.read(file), read_uint32(file)
        if header.get_uint8("op") != RecordType.CHUNK:
            yield header, read_bytes(file, size)
        # The records of a plain chunk follow as any others, even if it was never closed.
        elif (compression := header.get_string("compression")) != "none":
            yield from _ros1_parts(BytesIO(decompressors[compression](read_bytes(file, size))))


def _sized(fields: bytes) -> BinaryIO:
    return BytesIO(len(fields).to_bytes(4, "little") + fields)


def is_ros1(path: Path) -> bool:
    """A folder is, if it holds the parts of a split ROS 1 recording."""
    if path.is_dir():
        return not is_bag_folder(path) and bool(_files(path, _ROS1_SUFFIXES))
    return path.name.endswith(_ROS1_SUFFIXES)


def is_bag_folder(path: Path) -> bool:
    return (path / "metadata.yaml").exists() or bool(_files(path, _ROS2_SUFFIXES))


def open_readers(path: Path, cleanup: ExitStack) -> list[Reader]:
    """In the order of recording. Nothing of the bag is changed."""
    if not path.is_dir():
        if not path.name.endswith(_ROS1_SUFFIXES + _ROS2_SUFFIXES):
            raise InputError("give its folder, or a .mcap, .db3 or .bag file")
        return [_open_file(path, cleanup)]
    if not (files := _files(path, _ROS1_SUFFIXES if is_ros1(path) else _ROS2_SUFFIXES)):
        raise InputError("the folder holds no .mcap, .db3 or .bag file, and no image")
    # Each file speaks for itself. metadata.yaml may be missing after a power cut, or disagree.
    if len(files := _listed(files, path / "metadata.yaml")) > 1:
        _LOG.info("Reading as one recording: %s", ", ".join(file.name for file in files))
    readers = []
    # A file that is there in both forms was cut off while it was being compressed.
    for file in (file for file in files if file.with_suffix("") not in files):
        try:
            readers.append(_open_file(file, cleanup))
        except (InputError, zstandard.ZstdError) as error:
            _LOG.warning("%s is left out: %s.", file, error)
    return sorted(readers, key=lambda reader: reader.start_time)


def _listed(files: list[Path], metadata: Path) -> list[Path]:
    """Any other file in the folder may be a copy, whose messages would come twice."""
    with suppress(Exception):  # A file that was cut off can have any shape.
        facts = yaml.safe_load(metadata.read_bytes())["rosbag2_bagfile_information"]
        listed = [metadata.with_name(Path(name).name) for name in facts["relative_file_paths"]]
        if listed and set(listed) <= set(files):
            for file in sorted(set(files) - set(listed)):
                _LOG.warning("%s is left out, since metadata.yaml does not list it.", file)
            return listed
    return files


def _open_file(path: Path, cleanup: ExitStack) -> Reader:
    def scratch(name: str) -> Path:
        return Path(cleanup.enter_context(TemporaryDirectory(prefix="terdnet_")), name)

    if path.suffix == ".zstd":
        with zstandard.open(path) as packed, (path := scratch(path.stem)).open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
    fault = "its recording did not end"
    if not _has_unmerged_log(path):
        try:
            return cleanup.enter_context((rosbag1 if is_ros1(path) else rosbag2).Reader(path))
        except Exception as error:  # Each storage and compression library has errors of its own.
            fault = str(error).rstrip(".")
    if not (count := salvage(path, rescued := scratch("rescued.mcap"))):
        raise InputError(f"no message in it can be read ({fault})")
    _LOG.warning(
        "%s is cut off or damaged (%s). Its first %d messages are used.", path, fault, count
    )
    return cleanup.enter_context(rosbag2.Reader(rescued))


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return sorted(p for p in folder.glob("[!.]*") if p.name.endswith(suffixes) and p.is_file())


def _has_unmerged_log(path: Path) -> bool:
    """rosbags would pass over the messages that are only in SQLite's write-ahead log."""
    log = path.with_name(path.name + "-wal")
    return log.exists() and log.stat().st_size > 0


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
