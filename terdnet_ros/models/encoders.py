"""The frozen encoders that a TERDNet can stand on."""

import math
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from terdnet_ros.errors import ModelError
from terdnet_ros.models.fusion import LEVELS
from terdnet_ros.models.hub import weights_of
from terdnet_ros.models.sam import SamEncoder
from terdnet_ros.models.sam_weights import pretrained_vit_b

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

    def __init__(self, name: str, options: dict[str, Any], blocks: int, weights: Path) -> None:
        import timm  # Slow to import, and the default model does not need it.

        super().__init__()
        self.vit: timm.models.VisionTransformer = timm.create_model(  # type: ignore[assignment]
            name,
            pretrained=True,
            pretrained_cfg_overlay={"file": str(weights)},
            dynamic_img_size=True,
            **options,
        )
        self._levels = [math.ceil(blocks * (level + 1) / LEVELS) - 1 for level in range(LEVELS)]
        self.vit.prune_intermediate_layers(self._levels)
        self.channels: int = self.vit.embed_dim
        self.stride: int = self.vit.patch_embed.patch_size[0]

    def forward(self, images: Tensor) -> Tensor:
        """Normalised RGB (B, 3, H, W) to features (B, H / stride, W / stride, 4, C)."""
        levels = self.vit.get_intermediate_layers(images, n=self._levels, reshape=True)
        return torch.stack([level.permute(0, 2, 3, 1) for level in levels], dim=3)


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
