"""Encoding the keyframes ahead on the route while the network has nothing else to do."""

import atexit
import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from threading import Condition, Thread

from terdnet_ros.errors import MapError
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.mapping.store import KeyframeStore
from terdnet_ros.runtime.engine import Engine
from terdnet_ros.runtime.feature_cache import FeatureCache

_LOG = logging.getLogger(__name__)
# Seconds without a comparison before it starts. In a shorter gap, it would only delay a frame.
_FIRST_PAUSE, _SHORTEST_PAUSE, _PAUSE_IN_ENCODINGS = 1.0, 0.1, 2
_SHARE_OF_CACHE = 0.5  # With more, it would evict what it has just written.


class LookAhead:
    def __init__(self, keyframes: KeyframeMap, engine: Engine, cache: FeatureCache) -> None:
        self._map, self._engine, self._cache = keyframes, engine, cache
        self._sizes: dict[int, int] = {}  # Bytes on disk, of each keyframe dealt with.
        self._place, self._is_done, self._is_closed = 0, not cache.limit, not cache.limit
        self._pause, self._free_since = _FIRST_PAUSE, time.monotonic()
        self._changed = Condition()
        self._thread = Thread(target=self._run, name="look ahead", daemon=True)
        self._thread.start()
        atexit.register(self.close)  # A runtime aborts if the interpreter ends under it.

    @contextmanager
    def held_back(self) -> Iterator[None]:
        self._free_since = float("inf")
        try:
            yield
        finally:
            self._free_since = time.monotonic()

    def follow(self, keyframe_id: int) -> None:
        """The camera is at this keyframe."""
        with self._changed:
            if keyframe_id != self._place:
                self._place, self._is_done = keyframe_id, False
                self._changed.notify_all()

    def wait(self) -> None:
        """Until there is nothing more to encode from the camera's place."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_done or self._is_closed)

    def close(self) -> None:
        self._stop()
        self._thread.join()
        atexit.unregister(self.close)

    def _stop(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _run(self) -> None:
        try:
            while (keyframe_id := self._next()) is not None:
                self._sizes[keyframe_id] = self._encode(keyframe_id)
        except Exception as error:  # Frames meet the same fault, if it lasts, and report it.
            _LOG.warning("Keyframes are no longer encoded ahead: %s", error)
            self._stop()

    def _next(self) -> int | None:
        with self._changed:
            while not self._is_closed:
                to_go = self._free_since + self._pause - time.monotonic()
                if self._is_done or to_go > 0:
                    self._changed.wait(None if self._is_done else min(to_go, self._pause))
                elif (keyframe_id := self._first_missing()) is not None:
                    return keyframe_id
                else:
                    self._is_done = True
                    self._changed.notify_all()
        return None

    def _first_missing(self) -> int | None:
        room = _SHARE_OF_CACHE * self._cache.limit
        for keyframe_id in self._map.route_from(self._place):
            if keyframe_id not in self._sizes:
                return keyframe_id
            room -= self._sizes[keyframe_id]
            if room <= 0:
                break
        return None

    def _encode(self, keyframe_id: int) -> int:
        start, size = time.monotonic(), 0
        # A connection of its own, since the map's may be in the middle of a transaction.
        with suppress(MapError), closing(KeyframeStore(self._map.store.folder)) as store:
            size = self._cache.ensure(
                store.jpeg_of(keyframe_id),
                lambda: self._engine.shrink(store.image_of(keyframe_id)),
            )
        self._pause = max(_SHORTEST_PAUSE, _PAUSE_IN_ENCODINGS * (time.monotonic() - start))
        return size
