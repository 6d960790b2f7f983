"""The route on the floor: a rectangle with round corners, driven anticlockwise."""

from dataclasses import dataclass

import numpy as np

from terdnet_ros.frames import Array

RADIUS = 1.5


@dataclass(frozen=True)
class Loop:
    straights: tuple[float, float]  # Metres, along x and along y.

    @property
    def length(self) -> float:
        return 2 * sum(self.straights) + 2 * np.pi * RADIUS

    def at(self, travelled: float, outwards: float = 0) -> tuple[Array, float]:
        """The position (x, y, 0), `outwards` metres beside the route, and the heading."""
        left = travelled % self.length
        for side in range(4):
            straight, across = self.straights[side % 2], self.straights[1 - side % 2]
            if left <= straight + RADIUS * np.pi / 2 or side == 3:
                break
            left -= straight + RADIUS * np.pi / 2
        bend = max(left - straight, 0) / RADIUS
        centre = complex(min(left, straight) - straight / 2, -across / 2)
        position = (centre - 1j * (RADIUS + outwards) * np.exp(1j * bend)) * 1j**side
        return np.array([position.real, position.imag, 0]), side * np.pi / 2 + bend
