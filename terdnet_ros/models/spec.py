"""Everything that, together with the tensors, defines a model."""

import math
from typing import Annotated, Any

from pydantic import Field, model_validator

from terdnet_ros.config import MAX_WORKING_SIDE, Settings
from terdnet_ros.errors import ModelError
from terdnet_ros.frames import Array, resized, size_of
from terdnet_ros.models.architecture import AnyArchitecture, Architecture

Side = Annotated[int, Field(ge=32, le=MAX_WORKING_SIDE)]


class ModelSpec(Settings):
    """Stored in the weights file, so that every device gives the same mask."""

    architecture: AnyArchitecture = Architecture()
    input_size: tuple[Side, Side] | None = None  # Every image is stretched to it, as in the papers.
    working_pixels: int = Field(1024 * 1024, ge=64 * 64, le=MAX_WORKING_SIDE**2)
    gpu_resolution: Side | None = None  # For a model that was trained at several scales.
    resolution: int = Field(0, exclude=True)  # A run's own choice, which no file keeps.
    pixel_mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    pixel_std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    threshold: float = Field(0.5, gt=0, lt=1)
    outline: float = Field(1.0, gt=0, le=1)
    training: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _global_correlation_has_one_size(self) -> "ModelSpec":
        if getattr(self.architecture, "fusion", "") == "global" and not self.input_size:
            raise ValueError("global fusion has a channel for each token, so it needs input_size")
        return self

    def at(self, resolution: int, *, on_gpu: bool) -> "ModelSpec":
        """Working at that long side. With 0, at what the model asks of the device."""
        if resolution and self.input_size:
            width, height = self.input_size
            raise ModelError(f"This model works at {width}x{height} only; leave resolution at 0.")
        chosen = resolution or (on_gpu and self.gpu_resolution) or 0
        return self.model_copy(update={"resolution": chosen})

    def shrunk(self, image: Array, stride: int) -> Array:
        """To the working size."""
        return resized(image, self.working_size(*size_of(image), stride))

    def working_size(self, width: int, height: int, stride: int) -> tuple[int, int]:
        """The (width, height) in whole tokens nearest to the image's shape and the wanted size."""
        if self.input_size:
            return self.input_size
        scale = self.resolution / max(width, height) or min(
            math.sqrt(self.working_pixels / (width * height)),
            MAX_WORKING_SIDE / max(width, height),
        )
        columns, rows = (max(2, round(side * scale / stride)) for side in (width, height))
        return columns * stride, rows * stride
