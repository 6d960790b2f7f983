"""Keyframes' features on disk, so that each is encoded once and not once a run."""

import hashlib
import random
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4
from zipfile import BadZipFile

import numpy as np

from terdnet_ros.frames import Array
from terdnet_ros.runtime.cache import cache_folder
from terdnet_ros.runtime.engine import Encoded, Engine

_LEFT_FREE = 1e9  # Bytes. The map may be on the same disk.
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
        features = (path and _read(path)) or self._encode(image, path)
        return self._engine.from_host(image, features)

    def ensure(self, stored: bytes, image: Callable[[], Array]) -> int:
        """The bytes that the keyframe takes on disk, or 0 if it cannot be kept."""
        if path := self._path(stored):
            if not path.exists() and _has_room(path.parent):
                self._encode(image(), path)
            return _size_of(path)
        return 0

    def _path(self, stored: bytes) -> Path | None:
        name = hashlib.sha256(self._engine.identity.encode() + stored).hexdigest()[:32]
        return self._folder and self._folder / f"{name}.npz"

    def _encode(self, image: Array, path: Path | None) -> list[Array]:
        features = self._engine.to_host(self._engine.encode(image))
        if path and _has_room(path.parent):
            with suppress(OSError):
                self._write(path, features)
        return features

    def _write(self, path: Path, features: list[Array]) -> None:
        partial = path.with_name(f"{uuid4().hex}.npz")
        np.savez(partial, *features)
        partial.replace(path)
        self._size = None if self._size is None else self._size + _size_of(path)
        if self._size is None or self._size > self.limit:
            self._size = self._evict(path.parent)

    def _evict(self, folder: Path) -> int:
        """At random: on a loop longer than the cache, the oldest is always the next one needed."""
        sizes = {path: _size_of(path) for path in folder.iterdir()}
        total = sum(sizes.values())
        if total > self.limit:
            for path in random.sample(list(sizes), len(sizes)):
                if total > _AFTER_EVICTION * self.limit:
                    path.unlink(missing_ok=True)
                    total -= sizes[path]
        return total


def _read(path: Path) -> list[Array]:
    """Nothing from a file that is missing, or that fails its checksum after a power cut."""
    try:
        with path.open("rb") as file:
            return list(np.load(file).values())
    except (OSError, EOFError, ValueError, BadZipFile):
        return []


def _has_room(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)  # A purge removes it.
        return shutil.disk_usage(folder).free > _LEFT_FREE
    return False


def _size_of(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0
