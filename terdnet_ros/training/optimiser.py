"""The optimisers and their schedule."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from terdnet_ros.models.network import Network
from terdnet_ros.training.recipe import Recipe

_WARM_UP = 0.04
_MOMENTUM = 0.9
_ADAM_UPDATE_RMS = 0.2
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5  # As Muon's authors give them.


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each kernel's update made orthogonal.

    torch's own Muon iterates in bfloat16, which many CPUs only emulate.
    """

    def __init__(self, kernels: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(kernels, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        updates = []
        for kernel in group["params"]:
            if "average" not in (state := self.state[kernel]):
                state["average"] = torch.zeros_like(kernel)
            state["average"].lerp_(kernel.grad, 1 - _MOMENTUM)
            updates.append(kernel.grad.lerp(state["average"], _MOMENTUM).flatten(1))
        for kernel, update in zip(group["params"], orthogonalised(updates), strict=True):
            size = group["lr"] * _ADAM_UPDATE_RMS * math.sqrt(max(update.shape))
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.sub_(update.reshape(kernel.shape), alpha=size)


def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Each with its singular values brought near one, except those that are mere noise.

    Newton and Schulz's iteration runs on the Gram matrices, all those of one size at once.
    """
    wide = [m.T if m.shape[0] > m.shape[1] else m for m in matrices]
    for side in {len(matrix) for matrix in wide}:
        own = [index for index, matrix in enumerate(wide) if len(matrix) == side]
        grams = torch.stack([wide[index] @ wide[index].T for index in own])
        squares = grams.diagonal(dim1=1, dim2=2).sum(1).clamp_min(1e-30)[:, None, None]
        unit = torch.eye(side, device=grams.device)
        grams, whitening = grams / squares, unit * squares.rsqrt()
        for _ in range(_ITERATIONS):
            gain = torch.baddbmm(grams, grams, grams, beta=_QUINTIC[1], alpha=_QUINTIC[2])
            gain.add_(unit, alpha=_QUINTIC[0])
            grams, whitening = gain @ grams @ gain, gain @ whitening
        for index, left in zip(own, whitening, strict=True):
            wide[index] = left @ wide[index]
    return [w.T if m.shape[0] > m.shape[1] else w for m, w in zip(matrices, wide, strict=True)]


class Optimiser:
    """Adam, or Muon for the decoder's kernels and Adam for the rest, at a falling rate."""

    def __init__(self, model: Network, recipe: Recipe) -> None:
        self._recipe = recipe
        self._parameters = [p for p in model.parameters() if p.requires_grad]
        kernels = [p for p in model.decoder.parameters() if p.ndim == 4]
        others = [p for p in model.decoder.parameters() if p.ndim != 4]
        for_kernels = Muon if recipe.optimiser == "muon" else torch.optim.AdamW
        self._parts = [
            torch.optim.Adam([{"params": others}, *_by_layer(model.encoder, recipe)]),
            for_kernels(kernels, weight_decay=recipe.weight_decay),
        ]

    def step(self, loss: Tensor, done: float) -> None:
        """`done` is the share of the run that has passed."""
        for part in self._parts:
            part.zero_grad()
        loss.backward()
        if self._recipe.max_gradient:
            nn.utils.clip_grad_norm_(self._parameters, self._recipe.max_gradient)
        cosine = min(done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2
        rate = self._recipe.learning_rate * (
            cosine if self._recipe.schedule == "cosine" else 1 - done
        )
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = rate * group.get("share", 1)
            part.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self._parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)


def _by_layer(encoder: nn.Module, recipe: Recipe) -> list[dict[str, Any]]:
    """Each block or stage learns `layer_decay` times as fast as the one after it."""
    layers = defaultdict(list)
    for name, parameter in encoder.named_parameters():
        if parameter.requires_grad:
            block, stage = re.search(r"blocks\.(\d+)", name), re.search(r"layer(\d)\.", name)
            layers[int(block[1]) + 1 if block else int(stage[1]) if stage else 0].append(parameter)
    return [
        {
            "params": own,
            "share": recipe.encoder_rate * recipe.layer_decay ** (max(layers) + 1 - depth),
        }
        for depth, own in sorted(layers.items())
    ]
