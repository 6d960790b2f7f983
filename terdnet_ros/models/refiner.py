"""Sharper edges and smaller objects, from the two images themselves. Not in the paper."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from terdnet_ros.models.fusion import conv_bn_relu, joined
from terdnet_ros.models.upsampler import at_size, double

_BLACK = 16  # Keeps the logarithm from magnifying the noise of dark pixels without bound.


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
