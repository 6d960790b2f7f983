"""TERDNet: a pretrained encoder and the recurrent decoder that compares its features."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from terdnet_ros.errors import ModelError
from terdnet_ros.models.architecture import Architecture
from terdnet_ros.models.encoders import Encoder
from terdnet_ros.models.fusion import LEVELS, FeatureFusion, as_channels, conv_bn_relu
from terdnet_ros.models.gru import SeparableGru
from terdnet_ros.models.network import Network, Prediction
from terdnet_ros.models.normalisation import FeatureNorm
from terdnet_ros.models.refiner import Refiner
from terdnet_ros.models.spec import ModelSpec
from terdnet_ros.models.upsampler import CombinedUpsampler


class Encoded(NamedTuple):
    """All that the network knows of one batch of images, before it sees the other."""

    images: Tensor  # uint8 RGB (B, ?, ?, 3).
    features: Tensor  # (B, H, W, level, C)
    projected: Tensor


class Decoder(nn.Module):
    def __init__(self, channels: int, architecture: Architecture, tokens: int = 0) -> None:
        """Only global correlation needs the number of tokens."""
        super().__init__()
        kept, hidden, fused = architecture.kept_channels, architecture.hidden, architecture.fused
        if kept > channels:
            raise ModelError(f"kept_channels is {kept}, but the encoder has only {channels}.")
        self.iterations, self.has_gru = architecture.predictions, architecture.gru != "none"
        self.absolute_difference = architecture.absolute_difference
        self.norm = (
            FeatureNorm(channels, kept) if architecture.normalise_features else nn.Identity()
        )
        channels, widths = kept or channels, architecture.upsampler
        self.fusion = FeatureFusion(channels, architecture, tokens)
        self.readout: nn.Module
        if self.has_gru:
            self.first_state = conv_bn_relu(channels, hidden, 1)
            basic = architecture.gru == "basic"
            self.gru = SeparableGru(LEVELS * channels, fused, hidden, basic=basic)
            self.readout = conv_bn_relu(hidden, widths[0], 3)
        else:
            self.readout = (
                nn.Identity() if fused == widths[0] else conv_bn_relu(fused, widths[0], 1)
            )
        self.upsampler = CombinedUpsampler(widths, bias=architecture.upsampler_bias)
        guide = hidden if self.has_gru else fused
        width, tolerant = architecture.refiner, architecture.tolerant_refiner
        self.refiner = Refiner(guide, width, tolerant=tolerant) if width else None

    def prepare(self, images: Tensor, features: Tensor) -> Encoded:
        """`features` have passed `norm`."""
        return Encoded(images, features, self.fusion.projected(features))

    def forward(self, t0: Encoded, t1: Encoded, iterations: Sequence[int] = ()) -> list[Prediction]:
        """For the chosen iterations, or for the last."""
        iterations = iterations or [self.iterations - 1]
        m0, m1 = t0.features, t1.features
        states = [x := self.fusion(m0, m1, (t0.projected, t1.projected))]
        if self.has_gru:
            difference = (m0 - m1).abs() if self.absolute_difference else m0 - m1
            h = self.first_state(as_channels(difference[..., -1:, :]))
            states = self.gru(h, x, as_channels(difference), max(iterations) + 1)
        return [self._predict(states[k], t0, t1) for k in iterations]

    def _predict(self, h: Tensor, t0: Encoded, t1: Encoded) -> Prediction:
        coarse = self.upsampler(self.readout(h))
        logits = self.refiner(coarse, h, t0.images, t1.images) if self.refiner else coarse
        return Prediction(logits, coarse)


class TerdNet(Network):
    """Its logits have 16 pixels for each token."""

    encoder: Encoder
    decoder: Decoder

    def __init__(self, spec: ModelSpec, encoder: Encoder, decoder: Decoder) -> None:
        super().__init__(spec, encoder.stride)
        self.encoder, self.decoder = encoder, decoder

    def raw_features(self, images: Tensor) -> Tensor:
        return self.encoder(self.normalised(images))

    def encode(self, images: Tensor, *, keyframe: bool = False) -> Encoded:
        return self.decoder.prepare(images, self.decoder.norm(self.raw_features(images)))

    def feature_axes(self, *, keyframe: bool) -> dict[str, tuple[int, int]]:
        return {"features": (1, 2), "projected": (2, 3)}

    def predict(
        self, t0: Sequence[Tensor], t1: Sequence[Tensor], iterations: Sequence[int] = ()
    ) -> list[Prediction]:
        return self.decoder(Encoded(*t0), Encoded(*t1), iterations)
