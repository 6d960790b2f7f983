"""Running a model in torch."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from threading import Lock
from uuid import uuid4

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from terdnet_ros.frames import Array
from terdnet_ros.models.network import Network
from terdnet_ros.runtime.devices import convert_encoder, describe, fastest_dtype, floating
from terdnet_ros.runtime.engine import Encoded, Engine

Step = Callable[..., Sequence[Tensor]]
_SHAPES, _REHEARSALS = 4, 3


class EncoderModule(nn.Module):
    def __init__(self, model: Network, *, keyframe: bool = False) -> None:
        super().__init__()
        self.model, self._keyframe = model, keyframe

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return self.model.encode(image, keyframe=self._keyframe)[1:]


class DecoderModule(nn.Module):
    """Folds the model's batch norms."""

    def __init__(self, model: Network) -> None:
        super().__init__()
        _fold_batch_norms(model.decoder)
        self.model = model

    def forward(self, *parts: Tensor) -> tuple[Tensor]:
        """t0's image and features, and then t1's."""
        half = len(parts) // 2
        return (self.model.compare(parts[:half], parts[half:]),)


def _fold_batch_norms(network: nn.Module) -> None:
    for block in list(network.modules()):
        if isinstance(block, nn.Sequential):
            for index, (conv, norm) in enumerate(pairwise(list(block))):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                    block[index], block[index + 1] = fuse_conv_bn_eval(conv, norm), nn.Identity()


class CudaGraphRunner:
    """`step`, captured once for each shape of its inputs. Not for several threads at once."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._graphs: LRUCache[tuple[torch.Size, ...], _Graph] = LRUCache(_SHAPES)

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        shapes = tuple(tensor.shape for tensor in inputs)
        with torch.cuda.device(inputs[0].device):
            if shapes not in self._graphs:
                self._graphs[shapes] = _Graph(self._step, inputs)
            return self._graphs[shapes].run(inputs)


class _Graph:
    def __init__(self, step: Step, inputs: Sequence[Tensor]) -> None:
        self._inputs = [tensor.clone() for tensor in inputs]
        self._graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        # Libraries choose kernels and allocate on their first calls, which a capture forbids.
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(_REHEARSALS):
                step(*self._inputs)
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(self._graph, stream=side, capture_error_mode="thread_local"):
            self._outputs = step(*self._inputs)

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        for own, given in zip(self._inputs, inputs, strict=True):
            own.copy_(given)
        self._graph.replay()
        return [output.clone() for output in self._outputs]  # The next replay overwrites them.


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
        wrapped = CudaGraphRunner if device.type == "cuda" else lambda step: step
        self._decoder: Step = wrapped(DecoderModule(model))
        self._encoder = self._keyframe_encoder = wrapped(EncoderModule(model))
        self.has_keyframe_encoder = model.has_keyframe_encoder
        if model.has_keyframe_encoder:
            self._keyframe_encoder = wrapped(EncoderModule(model, keyframe=True))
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
