"""Running a model in torch."""

from collections.abc import Sequence
from threading import Lock
from uuid import uuid4

import numpy as np
import torch
from torch import Tensor

from terdnet_ros.frames import Array
from terdnet_ros.models.network import Network
from terdnet_ros.runtime.cuda_graphs import Replayed, Step
from terdnet_ros.runtime.devices import convert_encoder, describe, fastest_dtype, floating
from terdnet_ros.runtime.engine import Encoded, Engine
from terdnet_ros.runtime.halves import DecoderHalf, EncoderHalf


class TorchEngine(Engine):
    """Takes over `model`. On a GPU, a frame waits for it only once, at the end of `decode`."""

    def __init__(
        self,
        model: Network,
        device: torch.device,
        dtype: torch.dtype | None = None,
        fingerprint: str = "",
    ) -> None:
        dtype = dtype or fastest_dtype(device)
        wrapped = Replayed if device.type == "cuda" else lambda step: step
        self._decoder: Step = wrapped(DecoderHalf(model))
        self._encoder = self._keyframe_encoder = wrapped(EncoderHalf(model))
        self.has_keyframe_encoder = model.has_keyframe_encoder
        if model.has_keyframe_encoder:
            self._keyframe_encoder = wrapped(EncoderHalf(model, keyframe=True))
        self._device, self._dtype, self._lock = device, floating(dtype), Lock()
        convert_encoder(model.encoder, device, dtype)
        model.decoder.to(self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        model.to(device)
        self.spec, self.stride = model.spec, model.stride
        self.description = describe(device, dtype)
        self.identity = f"{fingerprint or uuid4()} torch {device.type} {dtype}"
        if device.type == "cuda":
            self.warm_up(np.zeros((480, 640, 3), np.uint8))

    def encode(self, image: Array, *, keyframe: bool = False) -> Encoded:
        with self._lock, torch.inference_mode():
            pixels = self._uploaded(image[None])
            return [pixels, *(self._keyframe_encoder if keyframe else self._encoder)(pixels)]

    def decode(self, t0: Encoded, t1: Encoded) -> Array:
        with self._lock, torch.inference_mode():
            return self._downloaded(self._decoder(*t0, *t1)[0][0])

    def to_host(self, encoded: Encoded) -> list[Array]:
        with self._lock:
            return [self._downloaded(part.half()) for part in encoded[1:]]

    def from_host(self, image: Array, features: Sequence[Array]) -> Encoded:
        with self._lock:
            parts = [self._uploaded(part).to(self._dtype) for part in features]
            return [self._uploaded(image[None]), *parts]

    def _uploaded(self, array: Array) -> Tensor:
        if self._device.type == "cpu":
            return torch.tensor(array)
        # torch keeps pinned blocks for reuse, and frees one only after its copy has run.
        return torch.tensor(array).pin_memory().to(self._device, non_blocking=True)

    def _downloaded(self, tensor: Tensor) -> Array:
        pinned = tensor.to("cpu", non_blocking=True)
        if tensor.is_cuda:
            torch.cuda.current_stream(self._device).synchronize()
        return pinned.numpy()
