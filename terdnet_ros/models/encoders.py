"""The pretrained encoders that a network can stand on.

Each takes normalised RGB (B, 3, H, W) to features (B, H / stride, W / stride, 4, channels).
"""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

from terdnet_ros.config import MAX_WORKING_SIDE
from terdnet_ros.errors import ModelError
from terdnet_ros.models.fusion import LEVELS
from terdnet_ros.models.hub import SOURCES, fetch_weights
from terdnet_ros.models.sam import SAM_SIZES, SamEncoder, pretrained_vit, stock_vit
from terdnet_ros.models.spec import Architecture

_PATCH_16 = {"patch_size": 16, "img_size": 592}  # 592 px keeps all 37 x 37 positions.
# How timm is to build it, and how many of its blocks run.
TIMM_VITS: dict[str, tuple[dict[str, Any], int]] = {
    "dinov2-s-16": (_PATCH_16, 12),
    "dinov2-s-half": (_PATCH_16, 6),
    **{name: ({}, 12) for name in ("dinov2-s", "dinov2-b", "mae-b", "vit-b")},
}
RESNETS = ("resnet18", "resnet50")
ENCODERS = (*SAM_SIZES, *TIMM_VITS, *RESNETS)


class TimmEncoder(nn.Module):
    resampling: Tensor
    prompts: nn.Parameter | None

    def __init__(self, vit: Any, blocks: int) -> None:
        super().__init__()
        self.vit = vit
        self._levels = [math.ceil(blocks * (level + 1) / LEVELS) - 1 for level in range(LEVELS)]
        vit.prune_intermediate_layers(self._levels, prune_norm=False)
        self.channels: int = vit.embed_dim
        self.stride: int = vit.patch_embed.patch_size[0]
        resampling = _resampling(vit.patch_embed.grid_size[0], MAX_WORKING_SIDE // self.stride)
        self.register_buffer("resampling", resampling, persistent=False)
        self.register_parameter("prompts", None)

    def forward(self, images: Tensor) -> Tensor:
        vit = self.vit
        patches = vit.patch_embed.proj(images).permute(0, 2, 3, 1)
        count, rows, columns, _ = patches.shape
        side = vit.patch_embed.grid_size[0]
        positions = self.resampling[rows, :rows] @ vit.pos_embed[:, -(side**2) :].reshape(side, -1)
        positions = self.resampling[columns, :columns] @ positions.reshape(-1, side, self.channels)
        prefix = torch.cat([t for t in (vit.cls_token, vit.reg_token) if t is not None], dim=1)
        if not vit.no_embed_class:
            prefix = prefix + vit.pos_embed[:, : vit.num_prefix_tokens]
        x = torch.cat([prefix.expand(count, -1, -1), (patches + positions).flatten(1, 2)], dim=1)
        levels = []
        for depth, block in enumerate(vit.blocks):
            if self.prompts is None:
                x = block(x)
            else:
                prompts = self.prompts[depth]
                x = block(torch.cat([prompts.expand(count, -1, -1), x], dim=1))[:, len(prompts) :]
            if depth in self._levels:
                levels.append(x[:, vit.num_prefix_tokens :])
        return torch.stack(levels, dim=2).reshape(count, rows, columns, LEVELS, self.channels)


def _resampling(side: int, most: int) -> Tensor:
    """[n, :n] takes `side` positions to n as timm does, in a form that ONNX runtimes can run."""
    table, unit = torch.zeros(most + 2, most + 1, side), torch.eye(side)[None, None]
    for n in range(1, most + 2):
        table[n, :n] = F.interpolate(unit, (n, side), mode="bicubic", antialias=True)[0, 0]
    return table


class ResNetEncoder(nn.Module):
    """TERDNet needs four levels of one shape, so early stages are pooled and their channels repeat.

    The last stage is dilated instead of strided.
    """

    stride = 16

    def __init__(self, stages: Any) -> None:
        super().__init__()
        self.stages = stages
        self.channels: int = stages.feature_info.channels()[-1]
        self._pooling = [self.stride // stride for stride in stages.feature_info.reduction()]
        self._repeats = [self.channels // width for width in stages.feature_info.channels()]

    def forward(self, images: Tensor) -> Tensor:
        levels = zip(self.stages(images), self._pooling, self._repeats, strict=True)
        return torch.stack(
            [F.avg_pool2d(x, side).permute(0, 2, 3, 1).repeat(1, 1, 1, n) for x, side, n in levels],
            dim=3,
        )


Encoder = SamEncoder | TimmEncoder | ResNetEncoder


def make_encoder(name: str, weights: Path | None = None, *, pretrained: bool = True) -> Encoder:
    """Pretrained weights come from a local file, or from Hugging Face."""
    if name in SAM_SIZES:
        return SamEncoder(pretrained_vit(name, weights) if pretrained else stock_vit(name)).eval()
    if name in RESNETS:
        stages = resnet_stages(name, weights, pretrained=pretrained, output_stride=16)
        return ResNetEncoder(stages).eval()
    if name not in TIMM_VITS:
        raise ModelError(f"Unknown encoder '{name}'. Choose from: {', '.join(ENCODERS)}.")
    options, blocks = TIMM_VITS[name]
    return TimmEncoder(_from_timm(name, weights, pretrained, **options), blocks).eval()


def resnet_stages(name: str, weights: Path | None, *, pretrained: bool, **options: Any) -> Any:
    """A network that gives the outputs of its four stages."""
    stages = {"features_only": True, "out_indices": (1, 2, 3, 4)}
    return _from_timm(name, weights, pretrained, **stages, **options)


def _from_timm(name: str, weights: Path | None, pretrained: bool, **options: Any) -> Any:
    import timm  # Slow to import, and SAM does not need it.

    model = SOURCES[name].repository.removeprefix("timm/")
    if not pretrained:
        return timm.create_model(model, **options)
    weights = weights or fetch_weights(name)
    try:
        source = {"file": str(weights), "custom_load": False}
        return timm.create_model(model, pretrained=True, pretrained_cfg_overlay=source, **options)
    except Exception as error:  # A foreign file can fail torch's reader in any way.
        raise ModelError(
            f"{weights} does not hold timm's {model} ({type(error).__name__})."
        ) from error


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
