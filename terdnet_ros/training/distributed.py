"""Several processes that train together, each on its share of every batch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from terdnet_ros.runtime.devices import choose_device

Value = TypeVar("Value")
_PATIENCE = timedelta(hours=6)  # The others wait while the leader validates or scores.


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def share(self) -> slice:
        return slice(self.rank, None, self.size)

    def mean(self, value: Tensor) -> float:
        if self.size > 1:
            distributed.all_reduce(value := value.detach() / self.size)
        return value.item()

    def leaders(self, value: Value) -> Value:
        """The leader's value, once it is there. Machines need not share a disk."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def wait(self) -> None:
        if self.size > 1:
            distributed.barrier()

    def parallel(self, module: nn.Module) -> nn.Module:
        """Its gradients are then the mean over all processes."""
        if self.size == 1:
            return module
        return DistributedDataParallel(module, find_unused_parameters=True)

    def join_batch_norms(self, network: nn.Module) -> None:
        """torch can only on GPUs. On CPUs, each process normalises its own share of a batch."""
        if self.size > 1 and self.device.type == "cuda":
            nn.SyncBatchNorm.convert_sync_batchnorm(network)


@contextmanager
def joined(device_name: str) -> Iterator[ProcessGroup]:
    """As torchrun or accelerate arranged it, or else alone."""
    device = choose_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ProcessGroup(device)
        return
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
