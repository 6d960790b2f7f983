"""The combined upsampler (section III-D of the paper)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# The logits leave a batch norm, so its gain bounds the confidence. At the usual gain of 1,
# a short training run would be spent growing it.
_INITIAL_LOGIT_GAIN = 3.0


class CombinedUpsampler(nn.Module):
    """Four blocks of convolution and bilinear doubling: (B, C, H, W) to (B, 2, 16 H, 16 W)."""

    def __init__(self, widths: Sequence[int], *, bias: bool = False) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias)
            for inputs, outputs in pairwise([*widths, 2])
        )
        self.norm = nn.BatchNorm2d(2)
        nn.init.constant_(self.norm.weight, _INITIAL_LOGIT_GAIN)

    def forward(self, x: Tensor) -> Tensor:
        convs: Sequence[Any] = self.convs  # type: ignore[assignment]
        *wide, third, last = convs
        for conv in wide:
            x = double(conv(x))
        # No activation lies between the last two convolutions. So the third can give the 2 x 9
        # terms of the last directly, and only those are doubled, shifted and summed.
        kernel = torch.einsum("ocyx,cikl->oyxikl", last.weight, third.weight).flatten(0, 2)
        bias = None if third.bias is None else (last.weight.movedim(1, -1) @ third.bias).flatten()
        terms = double(F.conv2d(x, kernel, bias, padding=1))
        shifts = torch.eye(18, dtype=x.dtype, device=x.device).view(18, 2, 3, 3).transpose(0, 1)
        return double(self.norm(F.conv2d(terms, shifts, last.bias, padding=1)).relu())


def at_size(x: Tensor, size: Sequence[int]) -> Tensor:
    """Only a stride other than 16 needs it, so an export does not tie itself to one size here."""
    return x if x.shape[2:] == size else F.interpolate(x, size, mode="bilinear")


def double(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2, mode="bilinear")
