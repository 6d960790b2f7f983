"""TERDNet: a frozen encoder and the recurrent decoder that compares its features."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from terdnet_ros.errors import ModelError
from terdnet_ros.frames import Array, resized, size_of
from terdnet_ros.models.encoders import Encoder
from terdnet_ros.models.fusion import LEVELS, FeatureFusion, as_channels, conv_bn_relu
from terdnet_ros.models.gru import ThreeGateGru
from terdnet_ros.models.normalisation import FeatureNorm
from terdnet_ros.models.refiner import Refiner
from terdnet_ros.models.spec import Architecture, ModelSpec
from terdnet_ros.models.upsampler import CombinedUpsampler, at_size


class Encoded(NamedTuple):
    """All that the network knows of one batch of images, before it sees the other."""

    images: Tensor  # uint8 RGB (B, ?, ?, 3).
    features: Tensor  # (B, H, W, level, C)
    projected: Tensor


class Prediction(NamedTuple):
    logits: Tensor  # (B, 2, 16 H, 16 W): static, then change.
    coarse: Tensor  # The same before the refiner.


class Decoder(nn.Module):
    """Everything that is trained, and so everything that a weights file holds."""

    def __init__(self, channels: int, architecture: Architecture) -> None:
        super().__init__()
        kept, hidden = architecture.kept_channels, architecture.hidden
        if kept > channels:
            raise ModelError(f"kept_channels is {kept}, but the encoder has only {channels}.")
        self.iterations = architecture.iterations
        self.absolute_difference = architecture.absolute_difference
        self.norm = (
            FeatureNorm(channels, kept) if architecture.normalise_features else nn.Identity()
        )
        channels = kept or channels
        self.fusion = FeatureFusion(channels, architecture)
        self.first_state = conv_bn_relu(channels, hidden, 1)
        self.gru = ThreeGateGru(LEVELS * channels, architecture.fused, hidden)
        self.readout = conv_bn_relu(hidden, architecture.upsampler[0], 3)
        self.upsampler = CombinedUpsampler(architecture.upsampler)
        self.refiner = Refiner(hidden, architecture.refiner) if architecture.refiner else None

    def prepare(self, images: Tensor, features: Tensor) -> Encoded:
        """`features` have passed `norm`."""
        return Encoded(images, features, self.fusion.project(as_channels(features)))

    def forward(self, t0: Encoded, t1: Encoded, iterations: Sequence[int] = ()) -> list[Prediction]:
        """For the chosen iterations, or for the last."""
        iterations = iterations or [self.iterations - 1]
        m0, m1 = t0.features, t1.features
        difference = (m0 - m1).abs_() if self.absolute_difference else m0 - m1
        h = self.first_state(as_channels(difference[..., -1:, :]))
        x = self.fusion(m0, m1, (t0.projected, t1.projected))
        states = self.gru(h, x, as_channels(difference), max(iterations) + 1)
        return [self._predict(states[k], t0, t1) for k in iterations]

    def _predict(self, h: Tensor, t0: Encoded, t1: Encoded) -> Prediction:
        coarse = self.upsampler(self.readout(h))
        logits = self.refiner(coarse, h, t0.images, t1.images) if self.refiner else coarse
        return Prediction(logits, coarse)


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

    def shrink(self, image: Array) -> Array:
        """To the working size."""
        return resized(image, self.spec.working_size(*size_of(image), self.encoder.stride))

    def raw_features(self, images: Tensor) -> Tensor:
        """uint8 RGB (B, H, W, 3), sides a multiple of the encoder's stride, to its features."""
        dtype = next(self.encoder.parameters()).dtype
        normalised = ((images - self.pixel_mean) / self.pixel_std).to(dtype)
        return self.encoder(normalised.permute(0, 3, 1, 2))

    def encode(self, images: Tensor) -> Encoded:
        return self.decoder.prepare(images, self.decoder.norm(self.raw_features(images)))

    def compare(self, t0: Encoded, t1: Encoded) -> Tensor:
        """The probability of change, float32 (B, H, W), at the size of the images."""
        probability = change_probability(self.decoder(t0, t1)[0].logits)[:, None]
        return at_size(probability, t0.images.shape[1:3])[:, 0]
