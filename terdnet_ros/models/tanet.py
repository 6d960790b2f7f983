"""TANet and DR-TANet (section III of their paper)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from terdnet_ros.models.architecture import TaNetArchitecture
from terdnet_ros.models.network import Network, Prediction
from terdnet_ros.models.spec import ModelSpec
from terdnet_ros.models.temporal_attention import TemporalAttention
from terdnet_ros.models.upsampler import double

_WIDTHS = (64, 128, 256, 512)  # Of a ResNet-18's stages.


class _Rise(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.skip = _bn_relu_conv(width, 2 * width, 1)
        self.blend = _bn_relu_conv(2 * width, width, 3)


class TaNetDecoder(nn.Module):
    def __init__(self, architecture: TaNetArchitecture) -> None:
        super().__init__()
        self.attention = nn.ModuleList(
            TemporalAttention(width, scope, architecture)
            for width, scope in zip(_WIDTHS, architecture.scopes, strict=True)
        )
        self.descents = nn.ModuleList(
            nn.Conv2d(width * (2 if level else 1), wider, 3, 2, 1, bias=False)
            for level, (width, wider) in enumerate(pairwise(_WIDTHS))
        )
        self.rises = nn.ModuleList(map(_Rise, _WIDTHS))
        self.norm = nn.BatchNorm2d(_WIDTHS[0])
        self.classifier = nn.Conv2d(_WIDTHS[0], 2, 1)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """The four attention maps, finest first, to logits."""
        x = maps[0]
        for descend, coarser in zip(self.descents, maps[1:], strict=True):
            x = torch.cat([descend(x), coarser], dim=1)
        for rise, skip in reversed(list(zip(self.rises, maps, strict=True))):
            x = double(rise.blend(x + rise.skip(skip)))  # type: ignore[operator]
        return self.classifier(double(self.norm(x)).relu())


class TaNet(Network):
    """t0 and t1 each have a ResNet of their own. t0's gives keys and values, and t1's queries."""

    encoder: nn.ModuleDict
    decoder: TaNetDecoder

    def __init__(
        self, spec: ModelSpec, t0: nn.Module, t1: nn.Module, decoder: TaNetDecoder
    ) -> None:
        super().__init__(spec, stride=32)
        self.encoder, self.decoder = nn.ModuleDict({"t0": t0, "t1": t1}), decoder

    def encode(self, images: Tensor, *, keyframe: bool = False) -> tuple[Tensor, ...]:
        levels = self.encoder["t0" if keyframe else "t1"](self.normalised(images))
        return images, *(
            (attention.key_and_value if keyframe else attention.query)(level)  # type: ignore[operator]
            for attention, level in zip(self.decoder.attention, levels, strict=True)
        )

    def feature_axes(self, *, keyframe: bool) -> dict[str, tuple[int, int]]:
        return {f"{'memory' if keyframe else 'query'}{n}": (2, 3) for n in range(len(_WIDTHS))}

    def predict(
        self, t0: Sequence[Tensor], t1: Sequence[Tensor], iterations: Sequence[int] = ()
    ) -> list[Prediction]:
        levels = zip(self.decoder.attention, t0[1:], t1[1:], strict=True)
        logits = self.decoder([attend(memory, query) for attend, memory, query in levels])
        return [Prediction(logits, logits)]


def _bn_relu_conv(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(), conv)
