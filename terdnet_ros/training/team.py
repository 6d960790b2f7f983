"""Several processes that train as one would, each on its share of every batch."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from terdnet_ros.runtime.devices import choose_device

Value = TypeVar("Value")
_PATIENCE = timedelta(hours=6)  # The others wait while the leader validates or scores.


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def share(self) -> slice:
        return slice(self.rank, None, self.size)

    def average(self, tensors: Iterable[Tensor]) -> None:
        """In place."""
        if self.size > 1:
            tensors = list(tensors)
            flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
            distributed.all_reduce(flat)
            for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(part.view(tensor.shape))

    def leaders(self, value: Value) -> Value:
        """The leader's value, once it is there. Machines need not share a disk."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def wait(self) -> None:
        if self.size > 1:
            distributed.barrier()

    def join_batch_norms(self, network: nn.Module) -> None:
        for layer in network.modules():
            if self.size > 1 and type(layer) is nn.BatchNorm2d:
                layer.__class__ = _JointBatchNorm


@contextmanager
def joined(device_name: str) -> Iterator[Team]:
    """As torchrun or accelerate arranged it, or else alone."""
    device = choose_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(device)
        return
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


class _TeamMean(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, own: Tensor) -> Tensor:
        mean = own / distributed.get_world_size()
        distributed.all_reduce(mean)
        return mean

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _TeamMean.forward(context, gradients[0].contiguous())


class _JointBatchNorm(nn.BatchNorm2d):
    """Over the whole batch. torch's SyncBatchNorm does that only on GPUs."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        values, state = x.float(), self._buffers
        mean = _TeamMean.apply(values.mean((0, 2, 3)))
        centred = values - mean[:, None, None]
        variance = _TeamMean.apply(centred.square().mean((0, 2, 3)))
        count = distributed.get_world_size() * x[:, 0].numel()
        self._track(state, mean.detach(), variance.detach() * count / (count - 1))
        gain = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul(self.bias[:, None, None], centred, gain[:, None, None]).to(x.dtype)

    def _track(self, state: Any, mean: Tensor, variance: Tensor) -> None:
        batches = state["num_batches_tracked"].add_(1)
        share = self.momentum or 1 / batches
        state["running_mean"].lerp_(mean, share)
        state["running_var"].lerp_(variance, share)
