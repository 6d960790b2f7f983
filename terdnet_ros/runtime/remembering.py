"""An engine for experiments that show it the same images again and again."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from terdnet_ros.frames import Array
from terdnet_ros.models.terdnet import Encoded
from terdnet_ros.runtime.engine import Engine


class RememberingEngine(Engine):
    capacity = 4  # Images.

    def encode(self, image: Array) -> Encoded:
        return self._remembered(image.tobytes(), image.shape)

    @cached_property
    def _remembered(self) -> Callable[[bytes, tuple[int, ...]], Encoded]:
        encode = super().encode
        return lru_cache(self.capacity)(
            lambda pixels, shape: encode(np.frombuffer(pixels, np.uint8).reshape(shape))
        )
