"""Keyframes' features, in memory and on disk, so that each is encoded once and not once a run."""

import hashlib
import random
from contextlib import suppress
from pathlib import Path

from cachetools import LRUCache

from terdnet_ros.errors import MapError
from terdnet_ros.frames import Array
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.runtime.cache import (
    cache_folder,
    has_room,
    list_entries,
    read_arrays,
    write_arrays,
)
from terdnet_ros.runtime.engine import Encoded, Engine
from terdnet_ros.timing import stage

_MEMORY_BYTES = 128 * 2**20
_AFTER_EVICTION = 0.9  # Of the limit on disk.


class KeyframeFeatures:
    """A file is named by its keyframe's stored bytes and its engine, so it is never out of date."""

    def __init__(self, keyframes: KeyframeMap, engine: Engine, gigabytes: float) -> None:
        self._map, self._engine, self._limit = keyframes, engine, gigabytes * 1e9
        self._folder = cache_folder("features") if gigabytes else None
        self._memory: LRUCache[int, Encoded] = LRUCache(_MEMORY_BYTES, _bytes_in_memory)
        self._disk_bytes: int | None = None
        if len(keyframes):
            with suppress(MapError):
                engine.warm_up(keyframes.store.load(next(iter(keyframes.poses))).image)

    @stage("keyframe")
    def load(self, keyframe_id: int, image: Array) -> Encoded:
        """`image` is the keyframe at its working size. The result is the same from any source."""
        if keyframe_id not in self._memory:
            path = self._path(keyframe_id)
            features = (path and read_arrays(path)) or self._encode(image, path)
            self._memory[keyframe_id] = self._engine.from_host(image, features)
        return self._memory[keyframe_id]

    def fill(self) -> None:
        """In the order of recording, until the next would evict another."""
        room = _AFTER_EVICTION * self._limit
        for keyframe_id in self._map.poses:
            with suppress(MapError):
                if not ((path := self._path(keyframe_id)) and room > 0 and has_room(path.parent)):
                    return
                if not path.exists():
                    self._encode(self._engine.shrink(self._map.load(keyframe_id).image), path)
                room -= _file_size(path)

    def _path(self, keyframe_id: int) -> Path | None:
        if self._folder is None:
            return None
        engine = f"{self._engine.identity} {self._engine.spec.resolution} ".encode()
        name = hashlib.sha256(engine + self._map.store.load_jpeg(keyframe_id)).hexdigest()[:32]
        return self._folder / f"{name}.npz"

    def _encode(self, image: Array, path: Path | None) -> list[Array]:
        features = self._engine.to_host(self._engine.encode(image, keyframe=True))
        if path:
            with suppress(OSError):
                write_arrays(path, features)
                if self._disk_bytes is not None:
                    self._disk_bytes += _file_size(path)
                if self._disk_bytes is None or self._disk_bytes > self._limit:
                    self._disk_bytes = self._evict(path.parent)
        return features

    def _evict(self, folder: Path) -> int:
        """At random: on a loop longer than the cache, the oldest is always the next one needed."""
        sizes = {path: _file_size(path) for path in list_entries(folder)}
        total = sum(sizes.values())
        if total > self._limit:
            for path in random.sample(list(sizes), len(sizes)):
                if total > _AFTER_EVICTION * self._limit:
                    path.unlink(missing_ok=True)
                    total -= sizes[path]
        return total


def _bytes_in_memory(encoded: Encoded) -> int:
    return min(sum(part.nbytes for part in encoded), _MEMORY_BYTES)


def _file_size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0
