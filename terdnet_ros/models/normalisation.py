"""Making the encoder's features fit to compare. Not in the paper."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from terdnet_ros.models.fusion import LEVELS

# Towards equal variances, since synthetic scenes show only some of the ways in which light acts.
_SHRINKAGE = 1.0


class FeatureNorm(nn.Module):
    """Standardises channels and gives tokens unit RMS, which turns correlation into cosine.

    With `kept`, it also reduces them to that many directions: those that tell places apart best,
    measured against how much they vary between visits to one place.
    """

    mean: Tensor
    std: Tensor
    directions: Tensor | None

    def __init__(self, channels: int, kept: int = 0) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(LEVELS, channels))
        self.register_buffer("std", torch.ones(LEVELS, channels))
        directions = torch.eye(channels, kept).repeat(LEVELS, 1, 1) if kept else None
        self.register_buffer("directions", directions)

    def fit(self, unchanged: Iterable[tuple[Tensor, Tensor]]) -> None:
        """From batches of tokens (N, level, C), and the same tokens on another visit."""
        count, total, squares, steps = 0, *(torch.zeros(()).to(self.mean.device) for _ in range(3))
        for first, second in unchanged:
            first, step = (tokens.float().transpose(0, 1) for tokens in (first, first - second))
            count += first.shape[1]
            total = total + first.sum(1).double()
            squares, steps = (
                squares + (first.mT @ first).double(),
                steps + (step.mT @ step).double(),
            )
        mean = total / max(count, 1)
        between = squares / max(count, 1) - mean[:, :, None] * mean[:, None]
        std = between.diagonal(dim1=1, dim2=2).clamp_min(1e-6).sqrt()
        self.mean.copy_(mean)
        self.std.copy_(std)
        if self.directions is not None:
            scale = std[:, :, None] * std[:, None]
            best = _discriminant(between / scale, steps / scale)
            self.directions.copy_(best[..., -self.directions.shape[-1] :])

    def forward(self, features: Tensor) -> Tensor:
        standard = (features - self.mean) / self.std
        if self.directions is not None:
            standard = torch.einsum("...lc,lck->...lk", standard, self.directions)
        return F.rms_norm(standard, standard.shape[-1:], eps=1e-6)


def _discriminant(between: Tensor, within: Tensor) -> Tensor:
    """Fisher's directions as columns, the best last."""
    variances, axes = torch.linalg.eigh(within)
    variances = variances.clamp_min(0) / variances.mean(1, keepdim=True).clamp_min(1e-12)
    whitening = axes * (variances + _SHRINKAGE).rsqrt()[:, None]
    return whitening @ torch.linalg.eigh(whitening.mT @ between @ whitening)[1]
