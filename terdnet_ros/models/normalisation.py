"""Making the encoder's features fit to compare. Not in the paper."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from terdnet_ros.models.fusion import LEVELS


class FeatureNorm(nn.Module):
    """Standardises channels and gives tokens unit RMS, which turns correlation into cosine.

    With `kept`, only that many principal components remain, which makes the decoder much cheaper.
    """

    mean: Tensor
    std: Tensor
    directions: Tensor | None

    def __init__(self, channels: int, kept: int = 0) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(LEVELS, channels))
        self.register_buffer("std", torch.ones(LEVELS, channels))
        self._width = kept or channels
        directions = torch.eye(channels, kept).repeat(LEVELS, 1, 1) if kept else None
        self.register_buffer("directions", directions)

    def fit(self, batches: Iterable[Tensor]) -> None:
        """From features (..., level, C)."""
        count, total, squares = 0, *self.mean.new_zeros(2, dtype=torch.float64)
        for features in batches:
            tokens = features.flatten(0, -3).float().transpose(0, 1)
            count += tokens.shape[1]
            total, squares = total + tokens.sum(1).double(), squares + (tokens.mT @ tokens).double()
        mean = total / count
        covariance = squares / count - mean[:, :, None] * mean[:, None]
        std = covariance.diagonal(dim1=1, dim2=2).clamp_min(1e-6).sqrt()
        self.mean.copy_(mean)
        self.std.copy_(std)
        if self.directions is not None:
            _, axes = torch.linalg.eigh(covariance / (std[:, :, None] * std[:, None]))
            self.directions.copy_(axes[..., -self.directions.shape[-1] :])

    def forward(self, features: Tensor) -> Tensor:
        standard = (features - self.mean) / self.std
        if self.directions is not None:
            standard = (standard.flatten(0, -3).transpose(0, 1) @ self.directions).transpose(0, 1)
            standard = standard.reshape(*features.shape[:-1], self._width)
        return F.normalize(standard, dim=-1, eps=1e-4) * math.sqrt(self._width)
