"""From tokens back to pixels: the paper's upsampler, and a refiner that is not in the paper."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from terdnet_ros.models.fusion import conv_bn_relu, joined

# The logits leave a batch norm, so its gain bounds the confidence. At the usual gain of 1,
# a short training run would be spent growing it.
_INITIAL_LOGIT_GAIN = 3.0

_BLACK = 16  # Keeps the logarithm from magnifying the noise of dark pixels without bound.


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


class Novelty(nn.Module):
    """What one image shows and the other has nowhere nearby, which a shift leaves at zero."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.deepen = nn.Sequential(
            conv_bn_relu(width, 2 * width, 3, stride=2), conv_bn_relu(2 * width, 2 * width, 3)
        )
        self.mix = conv_bn_relu(4 * 2 * width, 2 * width, 1)

    def forward(self, both: Tensor) -> Tensor:
        """Features (2 B, C, H, W) of t0 and then t1, to (B, 2 C, H / 2, W / 2)."""
        own = self.deepen(both)
        near = F.max_pool2d(own, 3, 1, 1)
        far = F.max_pool2d(F.max_pool2d(near, 3, 1, 1), 3, 1, 1)
        f0, f1 = own.chunk(2)
        parts = [(f0 - n1).relu() + (f1 - n0).relu() for n0, n1 in (near.chunk(2), far.chunk(2))]
        return self.mix(joined([*parts, (f0 - f1).abs(), f0 + f1]))


class Refiner(nn.Module):
    """A token is 16 pixels wide. This looks at half and at a quarter of the full resolution."""

    def __init__(self, hidden: int, width: int, *, tolerant: bool = False) -> None:
        super().__init__()
        self.novelty = Novelty(width) if tolerant else None
        self.stem = conv_bn_relu(12, width, 3)
        self.fine = conv_bn_relu(2 * width + 12 + 1, width, 1)
        self.down = conv_bn_relu(width, 2 * width, 3, stride=2)
        self.guide = nn.Conv2d(hidden, 4 * 2 * width, 1)
        self.middle = nn.Sequential(
            conv_bn_relu(2 * width, 2 * width, 3, dilation=2),
            conv_bn_relu(2 * width, 2 * width, 3),
            nn.Conv2d(2 * width, width, 1),
        )
        self.out = nn.Sequential(
            nn.ReLU(), conv_bn_relu(width, width, 3), nn.Conv2d(width, 4, 1), nn.PixelShuffle(2)
        )

    def forward(self, logits: Tensor, h: Tensor, t0: Tensor, t1: Tensor) -> Tensor:
        """Correct logits (B, 2, H, W), given the GRU's state and uint8 RGB images (B, ?, ?, 3)."""
        # In logarithms, a change of light is an offset, which a convolution can remove.
        pixels = torch.cat([t0.float(), t1.float()])  # TensorRT can only cast uint8.
        shades = pixels.permute(0, 3, 1, 2).add(_BLACK).log() - 4.6
        shades = F.pixel_unshuffle(at_size(shades, logits.shape[2:]), 2)
        shades = shades.to(h.dtype, memory_format=torch.channels_last)
        both = self.stem(shades)
        (s0, s1), (f0, f1) = shades.chunk(2), both.chunk(2)
        belief = F.avg_pool2d(logits[:, 1:] - logits[:, :1], 2).div(3).tanh()
        parts = [(f0 - f1).abs(), f0 + f1, (s0 - s1).abs().add(0.01).sqrt() * 3, belief]
        fine = self.fine(joined(parts))
        coarse = self.down(fine) + double(F.pixel_shuffle(self.guide(h), 2))
        if self.novelty:
            coarse = coarse + self.novelty(both)
        correction = self.out(fine + double(self.middle(coarse)))
        return logits + torch.cat([-correction, correction], dim=1)
