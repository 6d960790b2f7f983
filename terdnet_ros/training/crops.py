"""Showing scenes at many scales, so that one network serves every resolution."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from terdnet_ros.frames import Array
from terdnet_ros.simulation.fields import log_uniform
from terdnet_ros.training.places import Window
from terdnet_ros.training.recipe import Scale


@dataclass(frozen=True)
class Crops:
    """A window of one size in each pair of a batch, and the colours that it is shown in."""

    size: tuple[int, int]  # As the network gets it.
    windows: list[Window]
    mirrored: bool
    colours: Array  # (pair, image, 4, 3): a matrix for red, green, blue and one.

    @classmethod
    def random(cls, rng: Generator, scale: Scale, stride: int, scene: tuple[int, int]) -> "Crops":
        size = stride * np.array(scale.tokens)
        shape = size * np.exp(rng.normal(0, 0.08, 2))
        sides = np.rint(shape * (scene / shape).min() * log_uniform(rng, *scale.field)).astype(int)
        corners = rng.integers(scene - sides + 1, size=(scale.batch, 2))
        windows = [np.s_[y : y + sides[1], x : x + sides[0]] for x, y in corners]
        # A grey stays grey, while the hues of both images turn alike.
        hues = rng.normal(0, 0.2, (scale.batch, 1, 3, 3)) * rng.random((scale.batch, 1, 1, 1))
        hues = np.eye(3) + hues - hues.mean(axis=2, keepdims=True)
        light = rng.normal(0, 0.12, (scale.batch, 1, 1, 1)) + rng.normal(
            0, 0.02, (scale.batch, 2, 1, 3)
        )
        offsets = rng.normal(0, 2, (scale.batch, 2, 1, 1)).repeat(3, axis=3)
        colours = np.concatenate([hues * np.exp(light), offsets], axis=2).astype(np.float32)
        return cls((int(size[0]), int(size[1])), windows, rng.random() < 0.5, colours)

    def __getitem__(self, pairs: slice) -> "Crops":
        return replace(self, windows=self.windows[pairs], colours=self.colours[pairs])

    def shown(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """From the windows' uint8 images (2, B, H, W, 3) and labels (B, H, W)."""
        if self.mirrored:
            images, labels = images.flip(3), labels.flip(2)
        colours = torch.from_numpy(self.colours).to(images.device).transpose(0, 1).flatten(0, 1)
        pixels = torch.baddbmm(
            colours[:, 3:], images.flatten(0, 1).flatten(1, 2).float(), colours[:, :3]
        )
        pixels = pixels.unflatten(1, images.shape[2:4]).permute(0, 3, 1, 2)
        shrinks, shape = self.size[0] < images.shape[3], self.size[::-1]
        pixels = F.interpolate(
            pixels, shape, mode="bilinear" if shrinks else "bicubic", antialias=shrinks
        )
        pixels = pixels.round().clamp(0, 255).byte().permute(0, 2, 3, 1).unflatten(0, (2, -1))
        return pixels.contiguous(), F.interpolate(labels[:, None], shape, mode="nearest-exact")[
            :, 0
        ]
