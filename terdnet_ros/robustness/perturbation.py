"""Misaligning t0 on purpose, as in section IV-D of the TERDNet paper."""

from dataclasses import dataclass

import cv2
import numpy as np

from terdnet_ros.frames import Array, size_of

KINDS = ("translation", "homography")
PAPER_SIDE = 1024


@dataclass(frozen=True)
class Perturbation:
    """`pixels` are those of the image stretched to the paper's 1024x1024."""

    kind: str = "none"
    pixels: int = 0

    def __str__(self) -> str:
        return f"{self.kind} {self.pixels}" if self.pixels else "unperturbed"

    def homography(self, size: tuple[int, int], seed: int) -> Array:
        """Every corner moves that far: all one way for a translation, else each its own way."""
        angles = np.random.default_rng(seed).uniform(0, 2 * np.pi, 4)
        angles = angles[:1] if self.kind == "translation" else angles
        steps = self.pixels / PAPER_SIDE * np.column_stack([np.cos(angles), np.sin(angles)])
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        source, target = (
            (points * size).astype(np.float32) for points in (corners, corners + steps)
        )
        return cv2.getPerspectiveTransform(source, target)

    def apply(self, image: Array, seed: int) -> tuple[Array, Array]:
        """The moved image, black where it has no pixels, and which of its old pixels remain."""
        if not self.pixels:
            return image, np.ones(image.shape[:2], bool)
        size = size_of(image)
        homography = self.homography(size, seed)
        moved = cv2.warpPerspective(image, homography, size, flags=cv2.INTER_CUBIC)
        whole = np.ones(image.shape[:2], np.uint8)
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        return moved, cv2.warpPerspective(whole, homography, size, flags=flags) > 0
