"""An engine for experiments that show it the same images again and again."""

from functools import lru_cache

import numpy as np

from terdnet_ros.frames import Array
from terdnet_ros.runtime.engine import Encoded, Engine


class RememberingEngine(Engine):
    def __init__(self, engine: Engine, images: int) -> None:
        self.spec, self.stride = engine.spec, engine.stride
        self.description, self.identity = engine.description, engine.identity
        self.to_host, self.from_host = engine.to_host, engine.from_host  # type: ignore[method-assign]
        self._engine, self.has_keyframe_encoder = engine, engine.has_keyframe_encoder
        self._remembered = lru_cache(images)(self._encode)

    def encode(self, image: Array, *, keyframe: bool = False) -> Encoded:
        return self._remembered(
            image.tobytes(), image.shape, keyframe and self.has_keyframe_encoder
        )

    def _encode(self, pixels: bytes, shape: tuple[int, ...], keyframe: bool) -> Encoded:
        return self._engine.encode(
            np.frombuffer(pixels, np.uint8).reshape(shape), keyframe=keyframe
        )

    def decode(self, t0: Encoded, t1: Encoded) -> Array:
        return self._engine.decode(t0, t1)
