"""Ways of letting a pretrained encoder learn (table II-c of the TERDNet paper)."""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from terdnet_ros.models.architecture import Architecture
from terdnet_ros.models.encoders import Encoder


class _LowRank(nn.Module):
    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        inputs = linear.in_features
        self.down = nn.Parameter(torch.randn(rank, inputs) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(linear.out_features, rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + self.up @ self.down


def tuned(encoder: Encoder, architecture: Architecture) -> Encoder:
    """Exactly the parameters that are to learn then require gradients."""
    encoder.requires_grad_(architecture.tuning == "full")
    projections = [layer for name, layer in encoder.named_modules() if name.endswith("attn.qkv")]
    if architecture.tuning == "lora":
        for qkv in projections:
            parametrize.register_parametrization(
                qkv, "weight", _LowRank(qkv, architecture.tuning_size)
            )
    elif architecture.tuning == "vpt":
        shape = len(projections), architecture.tuning_size, encoder.channels
        encoder.prompts = nn.Parameter(0.02 * torch.randn(shape))
    return encoder


def merge_low_ranks(encoder: nn.Module) -> None:
    """LoRA then costs nothing to run."""
    for layer in list(encoder.modules()):
        if parametrize.is_parametrized(layer):
            parametrize.remove_parametrizations(layer, "weight")
