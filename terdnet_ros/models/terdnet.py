"""TERDNet: a frozen encoder and the recurrent decoder that compares its features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from terdnet_ros.models.encoders import Encoder
from terdnet_ros.models.fusion import LEVELS, FeatureFusion, as_channels, conv_bn_relu
from terdnet_ros.models.gru import ThreeGateGru
from terdnet_ros.models.spec import Architecture, ModelSpec
from terdnet_ros.models.upsampler import CombinedUpsampler


class FeatureNorm(nn.Module):
    """Standardises channels and gives tokens unit RMS, which turns correlation into cosine."""

    mean: Tensor
    std: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(LEVELS, channels))
        self.register_buffer("std", torch.ones(LEVELS, channels))

    def fit(self, features: Tensor) -> None:
        std, mean = torch.std_mean(features.flatten(0, 2).float(), dim=0)
        self.mean.copy_(mean)
        self.std.copy_(std.clamp_min(1e-3))

    def forward(self, features: Tensor) -> Tensor:
        standard = (features - self.mean) / self.std
        return F.rms_norm(standard, standard.shape[-1:], eps=1e-6)


class Decoder(nn.Module):
    """Everything that is trained, and so everything that a weights file holds."""

    def __init__(self, channels: int, architecture: Architecture) -> None:
        super().__init__()
        self.iterations = architecture.iterations
        self.absolute_difference = architecture.absolute_difference
        self.norm = FeatureNorm(channels) if architecture.normalise_features else nn.Identity()
        self.fusion = FeatureFusion(channels, architecture)
        self.first_state = conv_bn_relu(channels, architecture.hidden, 1)
        self.gru = ThreeGateGru(LEVELS * channels, architecture.fused, architecture.hidden)
        self.readout = conv_bn_relu(architecture.hidden, architecture.upsampler[0], 3)
        self.upsampler = CombinedUpsampler(architecture.upsampler)

    def forward(
        self,
        m0: Tensor,
        m1: Tensor,
        iterations: Sequence[int] = (),
        projected: Sequence[Tensor] = (),
    ) -> list[Tensor]:
        """Logits (B, 2, 16 H, 16 W), static then change, of the chosen iterations or the last.

        m0 and m1 are features (B, H, W, level, C) that have passed `norm`.
        """
        iterations = iterations or [self.iterations - 1]
        difference = (m0 - m1).abs_() if self.absolute_difference else m0 - m1
        h = self.first_state(as_channels(difference[..., -1:, :]))
        x = self.fusion(m0, m1, projected)
        states = self.gru(h, x, as_channels(difference), max(iterations) + 1)
        return [self.upsampler(self.readout(states[k])) for k in iterations]


def change_probability(logits: Tensor) -> Tensor:
    """The softmax's change class: (B, 2, H, W) to float32 (B, H, W)."""
    return torch.sigmoid(logits[:, 1].float() - logits[:, 0].float())


class TerdNet(nn.Module):
    """Splits the costly `encode`, which a keyframe needs only once, from the cheap `compare`."""

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, spec: ModelSpec, encoder: Encoder, decoder: Decoder) -> None:
        super().__init__()
        self.spec = spec
        self.encoder = encoder
        self.decoder = decoder
        self.register_buffer("pixel_mean", 255 * torch.tensor(spec.pixel_mean))
        self.register_buffer("pixel_std", 255 * torch.tensor(spec.pixel_std))

    def raw_features(self, images: Tensor) -> Tensor:
        """uint8 RGB (B, H, W, 3), sides a multiple of the encoder's stride, to its features."""
        dtype = next(self.encoder.parameters()).dtype
        normalised = ((images - self.pixel_mean) / self.pixel_std).to(dtype)
        return self.encoder(normalised.permute(0, 3, 1, 2))

    def encode(self, images: Tensor) -> Tensor:
        """As `raw_features`, but ready for `compare`."""
        return self.decoder.norm(self.raw_features(images))

    def compare(self, m0: Tensor, m1: Tensor, projected: Sequence[Tensor] = ()) -> Tensor:
        """The probability of change (B, 16 H, 16 W) for features of H by W tokens."""
        return change_probability(self.decoder(m0, m1, projected=projected)[0])
