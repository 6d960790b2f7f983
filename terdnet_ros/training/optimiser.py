"""The optimisers and their schedule."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from terdnet_ros.training.recipe import Recipe

_WARM_UP = 0.04
_MOMENTUM = 0.9
_ADAM_UPDATE_RMS = 0.2
_MAX_AMPLIFICATION = 400


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each kernel's update made orthogonal.

    torch's own Muon iterates in bfloat16, which many CPUs only emulate.
    """

    def __init__(self, kernels: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(kernels, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            average = self.state[kernel].setdefault("average", torch.zeros_like(kernel))
            average.lerp_(kernel.grad, 1 - _MOMENTUM)
            update = orthogonalised(kernel.grad.lerp(average, _MOMENTUM).flatten(1))
            size = group["lr"] * _ADAM_UPDATE_RMS * math.sqrt(max(update.shape))
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.sub_(update.reshape(kernel.shape), alpha=size)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values set to one, except those that are mere noise."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / matrix.norm().clamp_min(1e-20)
    squares, vectors = torch.linalg.eigh(matrix @ matrix.T)
    gains = (squares.clamp_min(0) + _MAX_AMPLIFICATION**-2).rsqrt()
    whitening: Tensor = (vectors * gains) @ vectors.T
    return whitening @ matrix


class Optimiser:
    """Adam, or Muon for the kernels and Adam for the rest, with warm-up and cosine decay."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self._recipe = recipe
        self._network = network
        kernels = [p for p in network.parameters() if p.ndim == 4]
        others = [p for p in network.parameters() if p.ndim != 4]
        for_kernels = Muon if recipe.optimiser == "muon" else torch.optim.AdamW
        self._parts = [
            torch.optim.Adam(others),
            for_kernels(kernels, weight_decay=recipe.weight_decay),
        ]

    def step(self, loss: Tensor, done: float) -> None:
        """`done` is the share of the run that has passed."""
        self._network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._network.parameters(), 1.0)
        scale = min(done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2
        for part in self._parts:
            part.param_groups[0]["lr"] = self._recipe.learning_rate * scale
            part.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self._parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)
