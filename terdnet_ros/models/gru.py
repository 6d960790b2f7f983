"""The 3-gate GRU (section III-C of the paper). Names follow equations 2 to 7."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class GruHalf(nn.Module):
    """One direction of the separable GRU. Gates are stacked in the order r, z, p."""

    def __init__(self, differences: int, inputs: int, hidden: int, kernel: tuple[int, int]) -> None:
        super().__init__()

        def conv(sources: int, outputs: int, bias: bool = False) -> nn.Conv2d:
            padding = (kernel[0] // 2, kernel[1] // 2)
            return nn.Conv2d(sources, outputs, kernel, padding=padding, bias=bias)

        self.hidden = hidden
        self.P = conv(differences, hidden, bias=True)
        self.W = conv(inputs, 4 * hidden, bias=True)  # The three gates, then the candidate.
        self.U_gates = conv(hidden, 3 * hidden)
        self.F_gates = conv(hidden, 3 * hidden)
        self.U = conv(hidden, hidden)
        self.F = conv(hidden, hidden)

    def bind(self, x: Tensor, difference: Tensor) -> Callable[[Tensor], Tensor]:
        """Compute what is the same in every iteration, and return the step from h to the next h."""
        f = torch.sigmoid(self.P(difference))  # (2)
        gates_from_x, candidate_from_x = self.W(x).split(3 * self.hidden, dim=1)
        fixed_gates = gates_from_x + self.F_gates(f)

        def step(h: Tensor) -> Tensor:
            r, z, p = torch.sigmoid(fixed_gates + self.U_gates(h)).chunk(3, dim=1)  # (3) to (5)
            candidate = torch.tanh(candidate_from_x + self.U(r * h) + self.F(p * f))  # (6)
            return torch.lerp(h, candidate, z)  # (7)

        return step


class ThreeGateGru(nn.Module):
    def __init__(self, differences: int, inputs: int, hidden: int) -> None:
        super().__init__()
        self.across = GruHalf(differences, inputs, hidden, (1, 5))
        self.down = GruHalf(differences, inputs, hidden, (5, 1))

    def forward(self, h: Tensor, x: Tensor, difference: Tensor, iterations: int) -> list[Tensor]:
        """The state after each iteration."""
        across, down = self.across.bind(x, difference), self.down.bind(x, difference)
        states = []
        for _ in range(iterations):
            h = down(across(h))
            states.append(h)
        return states
