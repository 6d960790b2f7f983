"""TERDNet: a pretrained encoder and the recurrent decoder that compares its features."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from terdnet_ros.errors import ModelError
from terdnet_ros.models.encoders import Encoder
from terdnet_ros.models.fusion import LEVELS, FeatureFusion, FeatureNorm, as_channels, conv_bn_relu
from terdnet_ros.models.network import Network, Prediction
from terdnet_ros.models.spec import Architecture, ModelSpec
from terdnet_ros.models.upsampler import CombinedUpsampler, Refiner

Kernel = tuple[int, int]
Step = Callable[[Tensor], Tensor]


def _conv(inputs: int, outputs: int, kernel: Kernel, *, bias: bool = False) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=(kernel[0] // 2, kernel[1] // 2), bias=bias)


class GruHalf(nn.Module):
    """One direction of the separable GRU. Gates are stacked in the order r, z, p."""

    def __init__(self, differences: int, inputs: int, hidden: int, kernel: Kernel) -> None:
        super().__init__()
        self.hidden = hidden
        self.P = _conv(differences, hidden, kernel, bias=True)
        self.W = _conv(inputs, 4 * hidden, kernel, bias=True)  # The gates, then the candidate.
        self.U_gates = _conv(hidden, 3 * hidden, kernel)
        self.F_gates = _conv(hidden, 3 * hidden, kernel)
        self.U = _conv(hidden, hidden, kernel)
        self.F = _conv(hidden, hidden, kernel)

    def bind(self, x: Tensor, difference: Tensor) -> Step:
        """Compute what is the same in every iteration, and return the step from h to the next h."""
        f = torch.sigmoid(self.P(difference))  # (2)
        gates_from_x, candidate_from_x = self.W(x).split(3 * self.hidden, dim=1)
        fixed_gates = gates_from_x + self.F_gates(f)

        def step(h: Tensor) -> Tensor:
            r, z, p = torch.sigmoid(fixed_gates + self.U_gates(h)).chunk(3, dim=1)  # (3) to (5)
            candidate = torch.tanh(candidate_from_x + self.U(r * h) + self.F(p * f))  # (6)
            return torch.lerp(h, candidate, z)  # (7)

        return step


class BasicGruHalf(nn.Module):
    """The same without f and its gate, for the ablation."""

    def __init__(self, _differences: int, inputs: int, hidden: int, kernel: Kernel) -> None:
        super().__init__()
        self.hidden = hidden
        self.W = _conv(inputs, 3 * hidden, kernel, bias=True)
        self.U_gates = _conv(hidden, 2 * hidden, kernel)
        self.U = _conv(hidden, hidden, kernel)

    def bind(self, x: Tensor, _difference: Tensor) -> Step:
        gates_from_x, candidate_from_x = self.W(x).split(2 * self.hidden, dim=1)

        def step(h: Tensor) -> Tensor:
            r, z = torch.sigmoid(gates_from_x + self.U_gates(h)).chunk(2, dim=1)
            return torch.lerp(h, torch.tanh(candidate_from_x + self.U(r * h)), z)

        return step


class SeparableGru(nn.Module):
    def __init__(self, differences: int, inputs: int, hidden: int, *, basic: bool) -> None:
        super().__init__()
        half = BasicGruHalf if basic else GruHalf
        self.across = half(differences, inputs, hidden, (1, 5))
        self.down = half(differences, inputs, hidden, (5, 1))

    def forward(self, h: Tensor, x: Tensor, difference: Tensor, iterations: int) -> list[Tensor]:
        """The state after each iteration."""
        across, down = self.across.bind(x, difference), self.down.bind(x, difference)
        states = []
        for _ in range(iterations):
            h = down(across(h))
            states.append(h)
        return states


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
