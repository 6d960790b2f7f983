"""What the detector needs of a network, and the engine for ONNX graphs. This needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from terdnet_ros.errors import ModelError
from terdnet_ros.frames import Array, resized
from terdnet_ros.models.spec import ModelSpec

# The image and then its features, each a batch of one, wherever the engine keeps them.
Encoded = Sequence[Any]

ENCODER, DECODER = "encoder.onnx", "decoder.onnx"
KEYFRAME_ENCODER = "keyframe_encoder.onnx"  # Only where t0 has an encoder of its own.
EXPORT_FORMAT = 1
_GLANCE_TOKENS = 10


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

    def tokens(self, encoded: Encoded) -> Array | None:
        """(rows, columns, channels) from a TERDNet's last two levels. A TANet has none."""
        if encoded[1].ndim != 5:
            return None
        (features,) = self.to_host([None, encoded[1][0, :, :, -2:]])
        return features.reshape(*features.shape[:2], -1)

    def people(self, encoded: Encoded) -> Array | None:
        """For each token, the probability that it shows a person, if the model can tell."""
        if not self.spec.people or (tokens := self.tokens(encoded)) is None:
            return None
        weights = np.array(self.spec.people, np.float32)
        if len(weights) != tokens.shape[-1] + 1:
            raise ModelError("The model's weights for people do not fit its features.")
        return 0.5 + 0.5 * np.tanh((tokens.astype(np.float32) @ weights[:-1] + weights[-1]) / 2)

    def glance(self, image: Array) -> Array:
        """Coarse features (rows, columns, channels) of a whole image of any size."""
        size = self.spec.input_size or (_GLANCE_TOKENS * self.stride,) * 2
        encoded = self.encode(resized(image, size), keyframe=True)
        if (tokens := self.tokens(encoded)) is not None:
            return tokens
        return self.to_host(encoded)[-1][0].transpose(1, 2, 0)

    def from_host(self, image: Array, features: Sequence[Array]) -> Encoded:
        return [image[None], *(part.astype(np.float32) for part in features)]

    def warm_up(self, image: Array) -> None:
        """Runtimes compile for each size that they see. That need not delay the first frame."""
        image = self.shrink(image)
        self.decode(self.encode(image, keyframe=True), self.encode(image))


class Graph(Protocol):
    """One ONNX file in a runtime. Several threads may share it."""

    facts: Mapping[str, str]  # The file's metadata.
    outputs: Sequence[str]
    device: str
    arithmetic: str  # The number format and the runtime.

    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        """The first is an image. Those that the graph does not take are passed over."""


def decoder_inputs(*features: Iterable[str]) -> list[str]:
    """From the names of t0's features, and of t1's."""
    return [f"t{visit}_{name}" for visit, own in enumerate(features) for name in ("image", *own)]


class ExportedEngine(Engine):
    def __init__(self, folder: Path, load: Callable[[Path], Graph]) -> None:
        self._encoder, self._decoder = (_loaded(folder / name, load) for name in (ENCODER, DECODER))
        self.facts = facts = self._encoder.facts
        self.has_keyframe_encoder = "keyframe_encoder" in facts
        self._keyframe_encoder = (
            _loaded(folder / KEYFRAME_ENCODER, load) if self.has_keyframe_encoder else self._encoder
        )
        others = self._decoder.facts, self._keyframe_encoder.facts
        if "terdnet_format" not in facts or others != (facts, facts):
            raise ModelError(f"The graphs in {folder} are not from one `terdnet export`.")
        if (version := int(facts["terdnet_format"])) > EXPORT_FORMAT:
            raise ModelError(
                f"{folder} has export format {version}; upgrade terdnet_ros to use it."
            )
        self.spec, self.stride = ModelSpec.model_validate_json(facts["spec"]), int(facts["stride"])
        self._inputs = decoder_inputs(self._keyframe_encoder.outputs, self._encoder.outputs)
        self.description = f"{self._encoder.device} ({self._encoder.arithmetic})"
        self.identity = f"{facts['fingerprint']} {self.description}"

    def encode(self, image: Array, *, keyframe: bool = False) -> Encoded:
        encoder = self._keyframe_encoder if keyframe else self._encoder
        return [image[None], *encoder.run({"image": image[None]})]

    def decode(self, t0: Encoded, t1: Encoded) -> Array:
        self.refuse_overflow(*t0[1:], *t1[1:])  # In some runtimes, a ReLU turns NaN into zero.
        return self._decoder.run(dict(zip(self._inputs, (*t0, *t1), strict=True)))[0][0]


def _loaded(path: Path, load: Callable[[Path], Graph]) -> Graph:
    try:
        return load(path)
    except Exception as error:  # A runtime's errors share no other base.
        raise ModelError(f"Cannot load {path}: {error!s:.300}") from error
