"""What the detector needs of a network, whatever runs it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from terdnet_ros.errors import ModelError
from terdnet_ros.frames import Array
from terdnet_ros.models.spec import ModelSpec

# The image and then its features, each a batch of one, wherever the engine keeps them.
Encoded = Sequence[Any]


class Engine(ABC):
    """Several threads may share one."""

    spec: ModelSpec
    stride: int
    description: str
    identity: str  # Engines that share it give the same features.
    has_keyframe_encoder = False  # Or else t0 and t1 are encoded alike.

    def shrink(self, image: Array) -> Array:
        return self.spec.shrunk(image, self.stride)

    @abstractmethod
    def encode(self, image: Array, *, keyframe: bool = False) -> Encoded:
        """A uint8 RGB image (H, W, 3) of a working size. t0 is the keyframe."""

    def compare(self, t0: Encoded, t1: Encoded) -> Array:
        """The probability of change, float32, at the size of the encoded images."""
        probability = self.decode(t0, t1)
        self.refuse_overflow(probability)
        return probability

    def refuse_overflow(self, *values: Array) -> None:
        if not all(np.isfinite(part).all() for part in values):
            raise ModelError(f"The network overflowed on {self.description}: its output has NaN.")

    @abstractmethod
    def decode(self, t0: Encoded, t1: Encoded) -> Array:
        """`compare`, unchecked."""

    def to_host(self, encoded: Encoded) -> list[Array]:
        """The features alone, in float16."""
        return [part.astype(np.float16) for part in encoded[1:]]

    def from_host(self, image: Array, features: Sequence[Array]) -> Encoded:
        return [image[None], *(part.astype(np.float32) for part in features)]

    def warm_up(self, image: Array) -> None:
        """Runtimes compile for each size that they see. That need not delay the first frame."""
        image = self.shrink(image)
        self.decode(self.encode(image, keyframe=True), self.encode(image))
