"""Feature fusion (section III-B of the paper)."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from terdnet_ros.models.spec import Architecture

LEVELS = 4


def as_channels(features: Tensor) -> Tensor:
    """(B, H, W, level, C) as a channels-last view (B, level * C, H, W)."""
    return features.flatten(3).permute(0, 3, 1, 2)


def joined(parts: Sequence[Tensor]) -> Tensor:
    """Along the channels. torch.cat would leave channels-last order, which is slow to restore."""
    return torch.cat([part.permute(0, 2, 3, 1) for part in parts], dim=3).permute(0, 3, 1, 2)


def local_correlation(m0: Tensor, m1: Tensor, radius: int) -> Tensor:
    """Equation 1 for features (B, H, W, level, C), as (B, H, W, level, dy, dx).

    Each entry is the channel mean of m0 at a token times m1 at an offset from it, and zero
    outside the image. Rows are multiplied whole, which is much faster than shifting features.
    """
    (_, rows, columns, _, channels), side = m0.shape, 2 * radius + 1
    left = m0.permute(1, 0, 3, 2, 4).contiguous()
    right = F.pad(m1.permute(1, 0, 3, 4, 2), (radius, radius, 0, 0, 0, 0, 0, 0, radius, radius))
    products = torch.stack([left @ right[dy : dy + rows] for dy in range(side)])
    # In rows that are one longer, each token's own band starts in the first column.
    skewed = F.pad(products.flatten(-2), (0, columns))
    skewed = skewed.reshape(side, rows, -1, m0.shape[3], columns, columns + side)
    return skewed[..., :side].permute(2, 1, 4, 3, 0, 5) / channels


def global_correlation(m0: Tensor, m1: Tensor) -> Tensor:
    """Each t1 token with every t0 token, as (B, H, W, level, H W)."""
    products = m1.flatten(1, 2).transpose(1, 2) @ m0.flatten(1, 2).permute(0, 2, 3, 1)
    return products.transpose(1, 2).reshape(*m1.shape[:4], -1) / m0.shape[-1]


def correlation_peaks(volume: Tensor) -> Tensor:
    """The best match of each t0 token and each t1 token, nearby and in the whole window.

    A thing that only shifted has a good match somewhere; a thing that is new has none.
    (B, H, W, level, dy, dx) to (B, H, W, level, 4).
    """
    rows, columns, side = volume.shape[1], volume.shape[2], volume.shape[-1]
    radius = side // 2
    # The t0 token at offset o from a t1 token holds their product at offset -o.
    padded = F.pad(volume, (0, 0, 0, 0, 0, 0, radius, radius, radius, radius))
    by_column = torch.stack([padded[:, :, k : k + columns, ..., -1 - k] for k in range(side)], 5)
    from_t1 = torch.stack([by_column[:, k : k + rows, :, :, -1 - k] for k in range(side)], 4)
    near = slice(radius - 1, radius + 2)
    windows = (volume, volume[..., near, near], from_t1, from_t1[..., near, near])
    return torch.stack([window.amax((-2, -1)) for window in windows], dim=-1)


class SoftMatching(nn.Module):
    """How each token differs from its match anywhere in the other image. Not in the paper.

    Parallax can carry a thing far beyond the correlation's window. Each head prefers near matches
    by a strength of its own, and also tells how far away its match lies.
    """

    WIDTH = 64

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        # Queries and keys are one, so that like finds like before any training.
        self.project = nn.Conv2d(LEVELS * channels, 2 * heads * self.WIDTH, 1, bias=False)
        self.sharpness = nn.Parameter(torch.full((heads, 1, 1), math.log(20)))
        self.locality = nn.Parameter(
            torch.linspace(math.log(20), math.log(150), heads)[:, None, None]
        )

    def forward(self, m0: Tensor, m1: Tensor) -> Tensor:
        """Features (B, H, W, level, C) to (B, 2 * heads * WIDTH, H, W)."""
        (_, rows, columns, *_), heads = m0.shape, len(self.sharpness)
        both = self.project(as_channels(torch.cat([m0, m1]))).permute(0, 2, 3, 1)
        keys, values = both.reshape(-1, rows * columns, 2, heads, self.WIDTH).permute(2, 0, 3, 1, 4)
        places = _places(rows, columns, keys).expand(*keys.shape[:3], 2)
        looks = F.normalize(keys[..., 3:], dim=-1, eps=1e-4).to(keys.dtype)
        sharpness, locality = (p.exp().to(keys.dtype) for p in (self.sharpness, self.locality))
        # The products of the further channels add up to minus the squared distance, and a constant.
        squares = places.square().sum(-1, keepdim=True, dtype=keys.dtype)
        pull = locality * torch.cat([2 * places, -torch.ones_like(squares)], -1)
        queries = torch.cat([sharpness * looks, pull], -1)
        keys = torch.cat([looks, places, squares], -1)
        values = torch.cat([values[..., 2:], 16 * places], -1)
        keys, others = (torch.cat(part.chunk(2)[::-1]) for part in (keys, values))
        misfit = (values - F.scaled_dot_product_attention(queries, keys, others, scale=1.0)).abs()
        misfit = torch.cat(misfit.chunk(2), dim=1).transpose(1, 2)
        return misfit.reshape(-1, rows, columns, 2 * heads * self.WIDTH).permute(0, 3, 1, 2)


def _places(rows: int, columns: int, like: Tensor) -> Tensor:
    """(rows * columns, 2), as shares of the image from its centre."""
    y, x = ((torch.arange(n, device=like.device) + 0.5) / n - 0.5 for n in (rows, columns))
    places = torch.stack([x.expand(rows, -1), y[:, None].expand(-1, columns)], dim=-1)
    return places.flatten(0, 1).to(like.dtype)


class FeatureFusion(nn.Module):
    """Joins both images' projected features and their correlation into the GRU's input x."""

    def __init__(self, channels: int, architecture: Architecture, tokens: int) -> None:
        super().__init__()
        self.radius, self.rectified = architecture.radius, architecture.rectified_correlation
        self.is_local = architecture.fusion in ("both", "local")
        self.is_global = architecture.fusion == "global"
        self.peaks = architecture.correlation_peaks and self.is_local
        projected = LEVELS * architecture.projected * (architecture.fusion in ("both", "features"))
        self.project: nn.Module | None = None
        if projected:
            self.project = nn.Sequential(
                nn.Conv2d(LEVELS * channels, projected, 3, padding=1, groups=LEVELS, bias=False),
                nn.ReLU(),
            )
        window = (2 * self.radius + 1) ** 2 + 4 * self.peaks
        correlations = LEVELS * (window * self.is_local + tokens * self.is_global)
        heads = architecture.matching_heads
        self.matching = SoftMatching(channels, heads) if heads else None
        matched = 2 * heads * SoftMatching.WIDTH
        self.mix = conv_bn_relu(correlations + 2 * projected + matched, architecture.fused, 1)

    def projected(self, features: Tensor) -> Tensor:
        """If nothing is projected, a placeholder."""
        channels = as_channels(features)
        return self.project(channels) if self.project else channels[:, :1]

    def forward(self, m0: Tensor, m1: Tensor, projected: Sequence[Tensor]) -> Tensor:
        """Features (B, H, W, level, C), and their projections, to x (B, fused, H, W)."""
        parts = list(projected) if self.project else []
        if self.is_local or self.is_global:
            volume = (
                global_correlation(m0, m1)
                if self.is_global
                else local_correlation(m0, m1, self.radius)
            )
            parts.insert(0, as_channels(volume.relu() if self.rectified else volume))
            if self.peaks:
                parts.append(as_channels(correlation_peaks(volume)))
        if self.matching:
            parts.append(self.matching(m0, m1))
        return self.mix(joined(parts))


def conv_bn_relu(
    inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )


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
