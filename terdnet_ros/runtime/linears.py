"""Faster linear layers for x86 CPUs without bfloat16, through oneDNN."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

# Without VNNI, oneDNN sums pairs of products in 16 bits. Weights of 7 bits cannot overflow that.
WEIGHT_LIMIT = 64
ZERO_POINT = 128
_USUAL_TOKENS = 256


class PackedLinear(nn.Module):
    """float32, with the weights laid out once instead of in every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.bias = linear.bias
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, _USUAL_TOKENS)

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self._packed, self.bias, "none", [], "")


class Int8Linear(nn.Module):
    """Scales each output channel and each token on its own, so it needs no calibration data."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()
        self.bias = linear.bias
        self._scales = _peak(weight)[:, 0] / WEIGHT_LIMIT
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        integers = (weight / self._scales[:, None]).round().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(integers, None)

    def forward(self, x: Tensor) -> Tensor:
        scales = _peak(x) / (ZERO_POINT - 1)
        # The half makes the cast round to nearest.
        integers = torch.addcdiv(torch.tensor(ZERO_POINT + 0.5), x, scales).to(torch.uint8)
        operands = (integers, 1.0, ZERO_POINT, self._packed, self._scales, self._zeros, None)
        y = torch.ops.onednn.qlinear_pointwise(*operands, 1.0, 0, torch.float32, "none", [], "")
        return torch.addcmul(self.bias, y, scales, out=y)


def replace_linears(network: nn.Module, faster: Callable[[nn.Linear], nn.Module]) -> None:
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Linear):
            network.set_submodule(name, faster(layer))


def _peak(rows: Tensor) -> Tensor:
    return rows.abs().amax(-1, keepdim=True).clamp_min(1e-12)
