"""What every network offers the runtimes and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from terdnet_ros.errors import ModelError
from terdnet_ros.frames import Array
from terdnet_ros.models.spec import ModelSpec
from terdnet_ros.models.upsampler import at_size


class Prediction(NamedTuple):
    logits: Tensor  # (B, 2, H, W): static, then change.
    coarse: Tensor  # The same before any refiner.


def change_probability(logits: Tensor) -> Tensor:
    """The softmax's change class: (B, 2, H, W) to float32 (B, H, W)."""
    return torch.sigmoid(logits[:, 1].float() - logits[:, 0].float())


class Network(nn.Module, ABC):
    """Splits the costly `encode`, which a keyframe needs only once, from `compare`."""

    pixel_mean: Tensor
    pixel_std: Tensor
    encoder: nn.Module
    decoder: nn.Module

    def __init__(self, spec: ModelSpec, stride: int) -> None:
        """An image's sides must be multiples of `stride`."""
        super().__init__()
        if any(side % stride for side in spec.input_size or ()):
            raise ModelError(f"For this encoder, input_size must be in multiples of {stride}.")
        self.spec, self.stride = spec, stride
        self.register_buffer("pixel_mean", 255 * torch.tensor(spec.pixel_mean))
        self.register_buffer("pixel_std", 255 * torch.tensor(spec.pixel_std))

    @abstractmethod
    def encode(self, images: Tensor, *, keyframe: bool = False) -> tuple[Tensor, ...]:
        """uint8 RGB (B, H, W, 3) to those images and then their features."""

    @abstractmethod
    def feature_axes(self, *, keyframe: bool) -> dict[str, tuple[int, int]]:
        """The name of each of those features, and the axes of its rows and its columns."""

    @abstractmethod
    def predict(
        self, t0: Sequence[Tensor], t1: Sequence[Tensor], iterations: Sequence[int] = ()
    ) -> list[Prediction]:
        """For the chosen iterations, or for the last."""

    def compare(self, t0: Sequence[Tensor], t1: Sequence[Tensor]) -> Tensor:
        """The probability of change, float32 (B, H, W), at the size of the images."""
        probability = change_probability(self.predict(t0, t1)[0].logits)[:, None]
        return at_size(probability, t0[0].shape[1:3])[:, 0]

    def shrink(self, image: Array) -> Array:
        return self.spec.shrunk(image, self.stride)

    def normalised(self, images: Tensor) -> Tensor:
        """(B, 3, H, W), in the encoder's number format."""
        dtype = next(self.encoder.parameters()).dtype
        return ((images - self.pixel_mean) / self.pixel_std).to(dtype).permute(0, 3, 1, 2)

    @property
    def has_keyframe_encoder(self) -> bool:
        return self.feature_axes(keyframe=True) != self.feature_axes(keyframe=False)

    @property
    def learns_encoder(self) -> bool:
        return any(parameter.requires_grad for parameter in self.encoder.parameters())
