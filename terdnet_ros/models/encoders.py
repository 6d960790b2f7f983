"""The frozen encoders that a TERDNet can stand on."""

import math
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional as F

from terdnet_ros.errors import ModelError
from terdnet_ros.models.fusion import LEVELS
from terdnet_ros.models.hub import weights_of
from terdnet_ros.models.sam import SamEncoder
from terdnet_ros.models.sam_weights import pretrained_vit_b
from terdnet_ros.models.spec import MAX_WORKING_SIDE

_DINOV2_S = "vit_small_patch14_reg4_dinov2.lvd142m"
# timm's name, how timm is to build it, and how many of its blocks run.
_TIMM_VITS: dict[str, tuple[str, dict[str, Any], int]] = {
    "dinov2-s": (_DINOV2_S, {}, 12),
    # Early blocks compare places as well as late ones. 592 px keeps all 37 x 37 positions.
    "dinov2-s-half": (_DINOV2_S, {"patch_size": 16, "img_size": 592}, 6),
}
ENCODERS = ("sam-b", *_TIMM_VITS)


class TimmEncoder(nn.Module):
    """A timm vision transformer with the interface of `SamEncoder`."""

    resampling: Tensor

    def __init__(self, name: str, options: dict[str, Any], blocks: int, weights: Path) -> None:
        import timm  # Slow to import, and the default model does not need it.

        super().__init__()
        self.vit: timm.models.VisionTransformer = timm.create_model(  # type: ignore[assignment]
            name,
            pretrained=True,
            pretrained_cfg_overlay={"file": str(weights)},
            **options,
        )
        self._levels = [math.ceil(blocks * (level + 1) / LEVELS) - 1 for level in range(LEVELS)]
        self.vit.prune_intermediate_layers(self._levels)
        self.channels: int = self.vit.embed_dim
        self.stride: int = self.vit.patch_embed.patch_size[0]
        resampling = _resampling(self.vit.patch_embed.grid_size[0], MAX_WORKING_SIDE // self.stride)
        self.register_buffer("resampling", resampling, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Normalised RGB (B, 3, H, W) to features (B, H / stride, W / stride, 4, C)."""
        vit: Any = self.vit
        patches = vit.patch_embed.proj(images).permute(0, 2, 3, 1)
        count, rows, columns, _ = patches.shape
        side = vit.patch_embed.grid_size[0]
        positions = self.resampling[rows, :rows] @ vit.pos_embed.reshape(side, -1)
        positions = self.resampling[columns, :columns] @ positions.reshape(-1, side, self.channels)
        prefix = torch.cat([vit.cls_token, vit.reg_token], dim=1).expand(count, -1, -1)
        x, levels = torch.cat([prefix, (patches + positions).flatten(1, 2)], dim=1), []
        for depth, block in enumerate(vit.blocks):
            x = block(x)
            if depth in self._levels:
                levels.append(x[:, vit.num_prefix_tokens :])
        return torch.stack(levels, dim=2).reshape(count, rows, columns, LEVELS, self.channels)


def _resampling(side: int, most: int) -> Tensor:
    """[n, :n] takes `side` positions to n as timm does, in a form that ONNX runtimes can run."""
    table, unit = torch.zeros(most + 2, most + 1, side), torch.eye(side)[None, None]
    for n in range(1, most + 2):
        table[n, :n] = F.interpolate(unit, (n, side), mode="bicubic", antialias=True)[0, 0]
    return table


Encoder = SamEncoder | TimmEncoder


def pretrained_encoder(name: str, weights: Path | None = None) -> Encoder:
    """The named encoder, frozen, with weights from a local file or from Hugging Face."""
    if name not in ENCODERS:
        raise ModelError(f"Unknown encoder '{name}'. Choose from: {', '.join(ENCODERS)}.")
    if name not in _TIMM_VITS:
        return SamEncoder(pretrained_vit_b(weights)).requires_grad_(False).eval()
    model, options, blocks = _TIMM_VITS[name]
    weights = weights or weights_of(f"timm/{model}")
    try:
        return TimmEncoder(model, options, blocks, weights).requires_grad_(False).eval()
    except (OSError, EOFError, RuntimeError, SafetensorError, UnpicklingError) as error:
        raise ModelError(f"{weights} does not hold timm's {model}: {error!s:.200}") from error
