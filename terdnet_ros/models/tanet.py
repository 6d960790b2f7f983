"""TANet and DR-TANet, with their temporal attention and CHVA (sections III-B to III-D).

As in the authors' code, t1 asks and t0 answers. The paper's equation 1 has it the other way round.
"""

from collections.abc import Sequence
from itertools import pairwise, product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from terdnet_ros.models.network import Network, Prediction
from terdnet_ros.models.spec import ModelSpec, TaNetArchitecture
from terdnet_ros.models.upsampler import double

Offset = tuple[int, int]

_WIDTHS = (64, 128, 256, 512)  # Of a ResNet-18's stages.


class TemporalAttention(nn.Module):
    def __init__(self, width: int, scope: int, architecture: TaNetArchitecture) -> None:
        super().__init__()
        self.scope, self.groups, self.chva = scope, architecture.groups, architecture.chva
        self.query = nn.Conv2d(width, width, 1, bias=False)
        self.key_and_value = nn.Conv2d(width, 2 * width, 1, bias=False)
        for conv in (self.query, self.key_and_value):
            nn.init.normal_(conv.weight, std=(2 / width) ** 0.5)
        # The first half of the channels encodes the offset's row, and the second its column.
        has_positions = architecture.relative_positions
        self.positions = nn.Parameter(torch.randn(2, width // 2, scope)) if has_positions else None

    @torch.no_grad()
    def start_matched(self) -> None:
        """Keys start as the queries, so that from the first step a query finds what looks alike."""
        kernel = self.query.weight
        kernel.sub_(kernel.mean(1, keepdim=True)).mul_(1.5 * (len(kernel) / self.groups) ** -0.25)
        self.key_and_value.weight[: len(kernel)] = kernel
        if self.positions is not None:
            self.positions.mul_(0.1)

    def forward(self, memory: Tensor, q: Tensor) -> Tensor:
        """Equation 2, for t0's keys and values (B, 2 C, H, W) and t1's queries (B, C, H, W)."""
        half, reach = self.scope // 2, self.scope if self.chva else self.scope // 2
        square = list(product(range(-half, half + 1), range(-half, half + 1)))
        line = range(-self.scope, self.scope + 1)
        strips = [[(0, x) for x in line], [(y, 0) for y in line]] if self.chva else []
        offsets = sorted(set(square).union(*strips))
        k, v = (self._grouped(F.pad(part, [reach] * 4)) for part in memory.chunk(2, dim=1))
        asking = self._grouped(q)

        def shifted(padded: Tensor, offset: Offset) -> Tensor:
            y, x = (slice(reach + step, step - reach or None) for step in offset)
            return padded[..., y, x]

        # A shift at a time, and once where scopes overlap. Unfolding would copy t0 for each.
        logits = {offset: (asking * shifted(k, offset)).sum(2) for offset in offsets}
        shares = _softmax(logits, square, self._position_terms(q))
        for strip in strips:
            for offset, share in _softmax(logits, strip).items():
                shares[offset] = shares[offset] + share if offset in shares else share
        first, *others = (shares[offset] * shifted(v, offset) for offset in offsets)
        return sum(others, first).flatten(1, 2)

    def _grouped(self, x: Tensor) -> Tensor:
        count, _, rows, columns = x.shape
        return x.contiguous().reshape(count, self.groups, -1, rows, columns)

    def _position_terms(self, q: Tensor) -> Tensor | None:
        """(B, group, offset, H, W): each query's product with e_ab."""
        if self.positions is None:
            return None
        by_row, by_column = self.positions
        e = torch.cat([by_row.repeat_interleave(self.scope, 1), by_column.repeat(1, self.scope)])
        kernel = e.reshape(self.groups, -1, self.scope**2).transpose(1, 2).flatten(0, 1)
        return self._grouped(F.conv2d(q, kernel[..., None, None], groups=self.groups))


def _softmax(
    logits: dict[Offset, Tensor], scope: Sequence[Offset], terms: Tensor | None = None
) -> dict[Offset, Tensor]:
    stacked = torch.stack([logits[offset] for offset in scope], dim=2)
    shares = (stacked if terms is None else stacked + terms).softmax(2).to(stacked.dtype)
    return dict(zip(scope, shares.split(1, dim=2), strict=True))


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
