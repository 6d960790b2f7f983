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
    batch, rows, columns, _ = x.shape
    h, w = (window, window) if window else (rows, columns)
    down, across = -(-rows // h), -(-columns // w)
    qkv = attention.qkv(x)
    if (down * h, across * w) != (rows, columns):
        # Stock pads with zeros before the projection, and a zero token projects to the bias.
        padded = attention.qkv.bias.repeat(batch, down * h, across * w, 1)
        padded[:, :rows, :columns] = qkv
        qkv = padded
    q, k, v = rearrange(
        qkv,
        "b (down h) (across w) (part head c) -> part (b down across) head (h w) c",
        h=h,
        w=w,
        part=3,
        head=attention.num_heads,
    )
    grid = q.unflatten(2, (h, w))
    by_row = torch.einsum("bnhwc,hkc->bnhwk", grid, _relative(attention.rel_pos_h, h))
    by_column = torch.einsum("bnhwc,wkc->bnhwk", grid, _relative(attention.rel_pos_w, w))
    # A product with one-hot rows adds the two terms several times faster than broadcasting does.
    bias = torch.cat([by_row, by_column], dim=-1).flatten(2, 3) @ _row_and_column(h, w, q)
    out = F.scaled_dot_product_attention(q, k, v, attn_mask=bias)
    out = rearrange(
        out,
        "(b down across) head (h w) c -> b (down h) (across w) (head c)",
        down=down,
        across=across,
        h=h,
    )
    return attention.proj(out[:, :rows, :columns].contiguous())


def _relative(table: Tensor, size: int) -> Tensor:
    """Embeddings (query, key, C). The table is cropped, so a token's distance keeps its meaning."""
    position = torch.arange(size, device=table.device)
    return table[position[:, None] - position[None, :] + len(table) // 2]


def _row_and_column(h: int, w: int, like: Tensor) -> Tensor:
    """(h + w, h * w): each key's column is one at the key's row and at its column."""
    rows, columns = (torch.eye(n, dtype=like.dtype, device=like.device) for n in (h, w))
    return torch.cat([rows.repeat_interleave(w, dim=1), columns.repeat(1, h)])
