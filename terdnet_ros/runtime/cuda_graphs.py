"""CUDA graphs. At these sizes, launching each kernel takes longer than running it."""

from collections.abc import Callable, Sequence

import torch
from cachetools import LRUCache
from torch import Tensor

Step = Callable[..., Sequence[Tensor]]
_SHAPES, _REHEARSALS = 4, 3


class Replayed:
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
