"""SAM's image encoder at any size up to 1024 px, with fused attention."""

from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from segment_anything.modeling.image_encoder import Attention, ImageEncoderViT
from torch import Tensor, nn
from torch.nn import functional as F

from terdnet_ros.errors import ModelError
from terdnet_ros.models.hub import fetch_weights
from terdnet_ros.models.pickles import read_pickle

# Channels, blocks and heads.
SAM_SIZES = {"sam-b": (768, 12, 12), "sam-l": (1024, 24, 16), "sam-h": (1280, 32, 16)}

# From the names on Hugging Face to SAM's own, applied in this order.
_RENAMES = {
    "vision_encoder.": "image_encoder.",
    "neck.conv1": "neck.0",
    "neck.layer_norm1": "neck.1",
    "neck.conv2": "neck.2",
    "neck.layer_norm2": "neck.3",
    ".layers.": ".blocks.",
    "layer_norm": "norm",
    "projection": "proj",
}


def stock_vit(name: str) -> ImageEncoderViT:
    """segment_anything's encoder, without the prompt and mask networks."""
    channels, depth, heads = SAM_SIZES[name]
    return ImageEncoderViT(
        embed_dim=channels,
        depth=depth,
        num_heads=heads,
        norm_layer=partial(nn.LayerNorm, eps=1e-6),
        use_rel_pos=True,
        window_size=14,
        global_attn_indexes=range(depth // 4 - 1, depth, depth // 4),
    )


class SamEncoder(nn.Module):
    """Runs the blocks of a stock `ImageEncoderViT` and keeps the last output of each quarter."""

    prompts: nn.Parameter | None

    def __init__(self, vit: ImageEncoderViT) -> None:
        super().__init__()
        self.patch_embed = vit.patch_embed
        self.pos_embed = vit.pos_embed
        self.blocks = vit.blocks
        self.channels: int = vit.pos_embed.shape[-1]
        self.stride: int = vit.patch_embed.proj.stride[0]
        self.register_parameter("prompts", None)

    def forward(self, images: Tensor) -> Tensor:
        """Normalised RGB (B, 3, H, W) to features (B, H / 16, W / 16, 4, C)."""
        x = self.patch_embed(images)
        x = x + self.pos_embed[:, : x.shape[1], : x.shape[2]]
        levels = []
        for depth, block in enumerate(self.blocks, start=1):
            prompts = None if self.prompts is None else block.norm1(self.prompts[depth - 1])
            x = x + _attend(block.attn, block.norm1(x), block.window_size, prompts)
            x = x + block.mlp(block.norm2(x))
            if depth % (len(self.blocks) // 4) == 0:
                levels.append(x)
        return torch.stack(levels, dim=3)


def _attend(attention: Attention, x: Tensor, window: int, prompts: Tensor | None) -> Tensor:
    """No step depends on the size of the image, so that one exported graph serves every camera."""
    qkv, (_, rows, columns, _) = attention.qkv(x), x.shape
    if not window:
        return attention.proj(_in_windows(attention, qkv, prompts))
    down, across = (rows + window - 1) // window, (columns + window - 1) // window
    # Stock pads with zeros before the projection, and a zero token projects to the bias.
    padding = (0, 0, 0, across * window - columns, 0, down * window - rows)
    padded = F.pad(qkv - attention.qkv.bias, padding) + attention.qkv.bias
    windows = padded.reshape(-1, down, window, across, window, qkv.shape[-1]).transpose(2, 3)
    out = _in_windows(attention, windows.flatten(0, 2), prompts)
    out = out.reshape(-1, down, across, window, window, x.shape[-1]).transpose(2, 3)
    out = out.reshape(-1, down * window, across * window, x.shape[-1])
    return attention.proj(out[:, :rows, :columns])


def _in_windows(attention: Attention, qkv: Tensor, prompts: Tensor | None) -> Tensor:
    """(window, h, w, 3 C) to (window, h, w, C).

    Relative positions ride along as further channels: a query holds its term for each row and
    column, and a key marks its own. So no bias of tokens by tokens is ever built.
    """
    (count, h, w, _), heads, width = qkv.shape, attention.num_heads, attention.rel_pos_h.shape[1]
    q, k, v = qkv.reshape(count, h, w, 3, heads, width).unbind(3)
    by_row = q.flatten(2, 3) @ _relative(attention.rel_pos_h, h)
    by_column = q.transpose(1, 2).flatten(2, 3) @ _relative(attention.rel_pos_w, w)
    by_row = by_row.reshape(count, h, w, heads, h)
    by_column = by_column.reshape(count, w, h, heads, w).transpose(1, 2)
    marks = _row_and_column(h, w, q)[:, :, None].expand(count, -1, -1, heads, -1)
    q, k = torch.cat([q * attention.scale, by_row, by_column], -1), torch.cat([k, marks], -1)
    if q.is_cuda:  # Its fused kernels take channels in eights.
        q, k = (F.pad(part, (0, -part.shape[-1] % 8)) for part in (q, k))
    q, k, v = (part.flatten(1, 2).transpose(1, 2) for part in (q, k, v))
    if prompts is not None:  # Every window sees them, and they have no position.
        _, keys, values = attention.qkv(prompts).reshape(-1, 3, heads, width).permute(1, 2, 0, 3)
        keys = F.pad(keys, (0, k.shape[-1] - width))
        k = torch.cat([k, keys.expand(count, -1, -1, -1)], dim=2)
        v = torch.cat([v, values.expand(count, -1, -1, -1)], dim=2)
    out = F.scaled_dot_product_attention(q, k, v, scale=1.0)
    return out.transpose(1, 2).reshape(count, h, w, heads * width)


def _relative(table: Tensor, size: int) -> Tensor:
    """Embeddings (query, C, key). The table is cropped, so a token's distance keeps its meaning."""
    position = torch.arange(size, device=table.device)
    return table[position[:, None] - position[None, :] + table.shape[0] // 2].transpose(1, 2)


def _row_and_column(h: int, w: int, like: Tensor) -> Tensor:
    """(h, w, h + w): one at each token's row, and at its column."""
    y, x, slot = (torch.arange(size, device=like.device) for size in (h, w, h + w))
    return ((slot == y[:, None, None]) | (slot == h + x[:, None])).to(like.dtype)


def pretrained_vit(name: str, path: Path | None = None) -> ImageEncoderViT:
    """Stock SAM from a Hugging Face file or SAM's own `.pth`; downloaded without a path."""
    path = path or fetch_weights(name)
    with torch.device("meta"):
        vit = stock_vit(name)
    try:
        vit.load_state_dict(_encoder_tensors(path), assign=True)
    except (OSError, RuntimeError, SafetensorError, ModelError) as error:
        raise ModelError(
            f"{path} does not hold SAM ViT-{name[-1].upper()} weights: {error!s:.200}"
        ) from error
    return vit


def _encoder_tensors(path: Path) -> dict[str, Tensor]:
    stored = load_file(path) if path.suffix == ".safetensors" else read_pickle(path)
    tensors = {}
    for key, tensor in stored.items():
        name = str(key)
        for theirs, ours in _RENAMES.items():
            name = name.replace(theirs, ours)
        if name.startswith("image_encoder."):
            tensors[name.removeprefix("image_encoder.")] = tensor
    return tensors
