"""Keyframes' features on disk, so that each is encoded once and not once a run."""

import hashlib
import random
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from terdnet_ros.frames import Array
from terdnet_ros.runtime.cache import cache_folder, entries_of, has_room, read_arrays, write_arrays
from terdnet_ros.runtime.engine import Encoded, Engine

_AFTER_EVICTION = 0.9


class FeatureCache:
    """A file is named by its keyframe's stored bytes and its engine, so it is never out of date."""

    def __init__(self, engine: Engine, gigabytes: float) -> None:
        self._engine, self.limit = engine, gigabytes * 1e9
        self._folder = cache_folder("features") if self.limit else None
        self._size: int | None = None

    def encoded(self, stored: bytes, image: Array) -> Encoded:
        """Of a keyframe at its working size; the same whether it was on disk or not."""
        path = self._path(stored)
        features = (path and read_arrays(path)) or self._encode(image, path)
        return self._engine.from_host(image, features)

    def ensure(self, stored: bytes, image: Callable[[], Array]) -> int:
        """The bytes that the keyframe takes on disk, or 0 if it cannot be kept."""
        if path := self._path(stored):
            if not path.exists() and has_room(path.parent):
                self._encode(image(), path)
            return _size_of(path)
        return 0

    def _path(self, stored: bytes) -> Path | None:
        engine = f"{self._engine.identity} {self._engine.spec.resolution} "
        name = hashlib.sha256(engine.encode() + stored).hexdigest()[:32]
        return self._folder and self._folder / f"{name}.npz"

    def _encode(self, image: Array, path: Path | None) -> list[Array]:
        features = self._engine.to_host(self._engine.encode(image, keyframe=True))
        if path:
            with suppress(OSError):
                self._write(path, features)
        return features

    def _write(self, path: Path, features: list[Array]) -> None:
        write_arrays(path, features)
        self._size = None if self._size is None else self._size + _size_of(path)
        if self._size is None or self._size > self.limit:
            self._size = self._evict(path.parent)

    def _evict(self, folder: Path) -> int:
        """At random: on a loop longer than the cache, the oldest is always the next one needed."""
        sizes = {path: _size_of(path) for path in entries_of(folder)}
        total = sum(sizes.values())
        if total > self.limit:
            for path in random.sample(list(sizes), len(sizes)):
                if total > _AFTER_EVICTION * self.limit:
                    path.unlink(missing_ok=True)
                    total -= sizes[path]
        return total


def _size_of(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0
