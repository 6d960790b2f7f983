"""The combined upsampler (section III-D of the paper)."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn

# The logits leave a batch norm, so its gain bounds the confidence. At the usual gain of 1,
# a short training run would be spent growing it.
_INITIAL_LOGIT_GAIN = 3.0


def combined_upsampler(widths: Sequence[int]) -> nn.Sequential:
    """Four blocks of convolution and bilinear doubling: (B, C, H, W) to (B, 2, 16 H, 16 W)."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), _double()]
    norm = nn.BatchNorm2d(2)
    nn.init.constant_(norm.weight, _INITIAL_LOGIT_GAIN)
    to_logits = nn.Conv2d(widths[-1], 2, 3, padding=1, bias=False)
    return nn.Sequential(*layers, to_logits, norm, nn.ReLU(), _double())


def _double() -> nn.Upsample:
    return nn.Upsample(scale_factor=2, mode="bilinear")
