"""Place recognition: the keyframes that look like a frame, wherever its pose says that it is."""

import hashlib
import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np
from scipy.ndimage import maximum_filter1d

from terdnet_ros.errors import MapError
from terdnet_ros.frames import Array
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.runtime.cache import cache_folder, mark_used, read_arrays, write_arrays
from terdnet_ros.runtime.cpu import one_blas_thread
from terdnet_ros.runtime.engine import Engine


@dataclass(frozen=True)
class PlaceTuning:
    dimensions: int = 256
    bands: int = 3  # Across and down, in which features are pooled.
    # A keyframe inherits this share of what it or a neighbour scored for the frame before.
    memory: float = 0.6
    neighbours: int = 4  # On each side.
    described_at_once: int = 48  # Keyframes. It bounds the time of one frame.


TUNING = PlaceTuning()
_LOG = logging.getLogger(__name__)
_KEPT_FILES = 16


class PlaceIndex:
    """A global descriptor for each keyframe, made when first needed and kept in the cache."""

    def __init__(self, keyframes: KeyframeMap, engine: Engine) -> None:
        self._map, self._engine = keyframes, engine
        self._ids, self._checksums = np.empty(0, int), np.empty(0, int)
        self._descriptors = np.empty((0, TUNING.dimensions), np.float32)
        self._mean: Array = self._descriptors.sum(axis=0)
        self._lengths: Array = np.empty(0)
        self._belief: Array = np.empty(0, np.float32)
        self._unwritten = 0
        self._last_id: int | None = None  # Up to which all are described. None: nothing is read.

    def search(self, image: Array, count: int, passed_over: Collection[int] = ()) -> list[int]:
        """The likest keyframes, where the frames before this one count too."""
        self.describe(TUNING.described_at_once)
        if not len(self._ids):
            return []
        # What all keyframes share tells none from another.
        own = self._describe(image) - self._mean
        cosines = (self._descriptors @ own - self._mean @ own) / self._lengths
        earlier = np.pad(self._belief, (0, len(self._ids) - len(self._belief)))
        earlier = maximum_filter1d(earlier, 2 * TUNING.neighbours + 1)
        self._belief = cosines / (np.linalg.norm(own) + 1e-6) + TUNING.memory * earlier
        ranked = (int(self._ids[row]) for row in np.argsort(-self._belief))
        return list(
            islice((i for i in ranked if i in self._map.poses and i not in passed_over), count)
        )

    @one_blas_thread()
    def describe(self, most: int | None = None) -> None:
        """Those that are not yet described, in the order of recording."""
        if self._last_id == next(reversed(self._map.keyframes), 0):
            return
        name = f"{self._engine.identity} {TUNING} {self._map.store.path.resolve()}"
        path = cache_folder("places") / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.npz"
        checksums = self._map.store.checksums()
        if self._last_id is None and (kept := read_arrays(path)):
            # The folder may hold another map by now.
            same = np.array([checksums.get(i) == c for i, c in zip(*kept[:2], strict=True)], bool)
            self._ids, self._checksums, self._descriptors = (part[same] for part in kept)
        missing = sorted(checksums.keys() - set(self._ids.tolist()))
        self._last_id = max(checksums, default=0) if len(missing[:most]) == len(missing) else -1
        if len(missing[:most]) > TUNING.described_at_once:
            _LOG.info("Describing %d keyframes, to know their places by sight.", len(missing))
        new = np.zeros((len(missing[:most]), TUNING.dimensions), np.float32)
        for row, keyframe_id in enumerate(missing[:most]):
            with suppress(MapError):
                new[row] = self._describe(self._map.store.load(keyframe_id).image)
        self._ids = np.append(self._ids, np.array(missing[:most], int))
        self._checksums = np.array([checksums.get(i, 0) for i in self._ids.tolist()], int)
        self._descriptors = np.vstack([self._descriptors, new])
        # A few keyframes' mean would be too much like each of them.
        self._mean = self._descriptors.sum(axis=0) / (len(self._ids) + 1)
        squares = np.einsum("ij,ij->i", self._descriptors, self._descriptors)
        squares += self._mean @ self._mean - 2 * self._descriptors @ self._mean
        self._lengths = np.sqrt(squares.clip(1e-6))
        self._unwritten += len(new)
        if self._unwritten > len(self._ids) / 100:  # The whole file is written anew.
            self._unwritten = 0
            write_arrays(path, [self._ids, self._checksums, self._descriptors])
            mark_used(path, _KEPT_FILES)

    def _describe(self, image: Array) -> Array:
        features = self._engine.glance(image).astype(np.float32)
        down, across = (_pooling(side) for side in features.shape[:2])
        pooled = (across @ np.tensordot(down, features, 1)).ravel()
        descriptor = pooled @ _projection(len(pooled))
        return descriptor / (np.linalg.norm(descriptor) + 1e-6)


def _pooling(side: int) -> Array:
    """The bands overlap, so that a view that has turned a little changes only a little."""
    cells, bands = ((np.arange(n, dtype=np.float32) + 0.5) / n for n in (side, TUNING.bands))
    return np.exp(-2 * np.square(TUNING.bands * (bands[:, None] - cells)))


@cache
def _projection(length: int) -> Array:
    return np.random.default_rng(0).standard_normal((length, TUNING.dimensions), np.float32)
