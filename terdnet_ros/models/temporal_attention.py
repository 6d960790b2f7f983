"""Temporal attention and CHVA (sections III-B to III-D of the DR-TANet paper).

As in the authors' code, t1 asks and t0 answers. The paper's equation 1 has it the other way round.
"""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from terdnet_ros.models.architecture import TaNetArchitecture

Offset = tuple[int, int]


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
