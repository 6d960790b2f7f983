"""Rescuing the messages of a bag's file that has no index, as after a power cut."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from mcap.records import Channel, Message, Schema
from mcap.stream_reader import StreamReader
from mcap.writer import CompressionType, Writer
from rosbags.rosbag1.reader import Header, RecordType, decompressors, read_bytes, read_uint32
from rosbags.typesys.msg import normalize_msgtype

Record = tuple[str, str, int, bytes]  # Topic, type, time of recording and serialised message.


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
            elif isinstance(record, Message):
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
