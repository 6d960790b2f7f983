"""The 3-gate GRU (section III-C of the paper). Names follow equations 2 to 7."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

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
