"""The frozen encoders that a TERDNet can stand on."""

from pathlib import Path

import torch
from torch import Tensor, nn

from terdnet_ros.errors import ModelError
from terdnet_ros.models.sam import SamEncoder
from terdnet_ros.models.sam_weights import pretrained_vit_b

_TIMM_VITS = {"dinov2-s": "vit_small_patch14_reg4_dinov2.lvd142m"}
ENCODERS = ("sam-b", *_TIMM_VITS)


class TimmEncoder(nn.Module):
    """A timm vision transformer with the interface of `SamEncoder`."""

    def __init__(self, name: str, weights: Path | None) -> None:
        import timm  # Slow to import, and the default model does not need it.

        super().__init__()
        self.vit: timm.models.VisionTransformer = timm.create_model(  # type: ignore[assignment]
            name,
            pretrained=True,
            pretrained_cfg_overlay={"file": str(weights)} if weights else None,
            dynamic_img_size=True,
        )
        self.channels: int = self.vit.embed_dim
        self.stride: int = self.vit.patch_embed.patch_size[0]

    def forward(self, images: Tensor) -> Tensor:
        """Normalised RGB (B, 3, H, W) to features (B, H / stride, W / stride, 4, C)."""
        quarter = len(self.vit.blocks) // 4
        levels = self.vit.get_intermediate_layers(
            images, n=[quarter * i - 1 for i in (1, 2, 3, 4)], reshape=True
        )
        return torch.stack([level.permute(0, 2, 3, 1) for level in levels], dim=3)


Encoder = SamEncoder | TimmEncoder


def pretrained_encoder(name: str, weights: Path | None = None) -> Encoder:
    """The named encoder, frozen, with weights from a local file or from Hugging Face."""
    if name not in ENCODERS:
        raise ModelError(f"Unknown encoder '{name}'. Choose from: {', '.join(ENCODERS)}.")
    if name not in _TIMM_VITS:
        return SamEncoder(pretrained_vit_b(weights)).requires_grad_(False).eval()
    try:
        return TimmEncoder(_TIMM_VITS[name], weights).requires_grad_(False).eval()
    except (OSError, RuntimeError) as error:
        raise ModelError(
            f"Cannot load the {name} encoder ({error!s:.200}). Copy model.safetensors from "
            f"https://huggingface.co/timm/{_TIMM_VITS[name]} and give its path as encoder_weights."
        ) from error
