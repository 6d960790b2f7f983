"""SAM's image encoder at any size up to 1024 px, with fused attention."""

from functools import partial

import torch
from einops import rearrange
from segment_anything.modeling.image_encoder import Attention, ImageEncoderViT
from torch import Tensor, nn
from torch.nn import functional as F


def stock_vit_b() -> ImageEncoderViT:
    """The encoder of segment_anything's `vit_b`, without the prompt and mask networks."""
    return ImageEncoderViT(
        norm_layer=partial(nn.LayerNorm, eps=1e-6),
        use_rel_pos=True,
        window_size=14,
        global_attn_indexes=(2, 5, 8, 11),
    )


class SamEncoder(nn.Module):
    """Runs the blocks of a stock `ImageEncoderViT` and keeps the last output of each quarter."""

    def __init__(self, vit: ImageEncoderViT) -> None:
        super().__init__()
        self.patch_embed = vit.patch_embed
        self.pos_embed = vit.pos_embed
        self.blocks = vit.blocks
        self.channels: int = vit.pos_embed.shape[-1]
        self.stride: int = vit.patch_embed.proj.stride[0]

    def forward(self, images: Tensor) -> Tensor:
        """Normalised RGB (B, 3, H, W) to features (B, H / 16, W / 16, 4, C)."""
        x = self.patch_embed(images)
        x = x + self.pos_embed[:, : x.shape[1], : x.shape[2]]
        levels = []
        for depth, block in enumerate(self.blocks, start=1):
            x = x + _attend(block.attn, block.norm1(x), block.window_size)
            x = x + block.mlp(block.norm2(x))
            if depth % (len(self.blocks) // 4) == 0:
                levels.append(x)
        return torch.stack(levels, dim=3)


def _attend(attention: Attention, x: Tensor, window: int) -> Tensor:
    """Windows that the image's edge cuts are batched apart, so that padding asks no queries."""
    h, w = (window, window) if window else x.shape[1:3]
    bands = [
        torch.cat([_in_windows(attention, tile, h, w) for tile in _whole_and_cut(band, 2, w)], 2)
        for band in _whole_and_cut(attention.qkv(x), 1, h)
    ]
    return attention.proj(torch.cat(bands, 1))


def _whole_and_cut(tokens: Tensor, dim: int, window: int) -> tuple[Tensor, ...]:
    cut = tokens.shape[dim] % window
    return tokens.split([size for size in (tokens.shape[dim] - cut, cut) if size], dim)


def _in_windows(attention: Attention, qkv: Tensor, h: int, w: int) -> Tensor:
    """Attention within windows of h by w tokens that are all whole, or all cut alike."""
    rows, columns = min(qkv.shape[1], h), min(qkv.shape[2], w)
    counts = {"down": qkv.shape[1] // rows, "across": qkv.shape[2] // columns}
    parts = rearrange(
        qkv,
        "b (down h) (across w) (part head c) -> part (b down across) head h w c",
        part=3,
        head=attention.num_heads,
        **counts,
    )
    q = parts[0]
    # Stock pads with zeros before the projection, and a zero token projects to the bias.
    padding = attention.qkv.bias.view(3, 1, attention.num_heads, 1, 1, -1)[1:]
    padded = padding.expand(-1, len(q), -1, h, w, -1).clone()
    padded[..., :rows, :columns, :] = parts[1:]
    k, v = padded.flatten(3, 4)
    by_row = torch.einsum("bnhwc,hkc->bnhwk", q, _relative(attention.rel_pos_h, h)[:rows])
    by_column = torch.einsum("bnhwc,wkc->bnhwk", q, _relative(attention.rel_pos_w, w)[:columns])
    # A product with one-hot rows adds each key's row term and column term.
    bias = torch.cat([by_row, by_column], dim=-1).flatten(2, 3) @ _row_and_column(h, w, q)
    out = F.scaled_dot_product_attention(q.flatten(2, 3), k, v, attn_mask=bias)
    return rearrange(
        out, "(b down across) head (h w) c -> b (down h) (across w) (head c)", h=rows, **counts
    )


def _relative(table: Tensor, size: int) -> Tensor:
    """Embeddings (query, key, C). The table is cropped, so a token's distance keeps its meaning."""
    position = torch.arange(size, device=table.device)
    return table[position[:, None] - position[None, :] + len(table) // 2]


def _row_and_column(h: int, w: int, like: Tensor) -> Tensor:
    """(h + w, h * w): each key's column is one at the key's row and at its column."""
    rows, columns = (torch.eye(n, dtype=like.dtype, device=like.device) for n in (h, w))
    return torch.cat([rows.repeat_interleave(w, dim=1), columns.repeat(1, h)])
