"""Everything that, together with the tensors, defines a model."""

import math
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

MAX_WORKING_SIDE = 1024  # SAM's position tables end here.


class Architecture(BaseModel):
    """The shape of a TERDNet. The defaults are the paper's."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    encoder: str = "sam-b"
    radius: PositiveInt = 4
    projected: PositiveInt = 64
    fused: PositiveInt = 512
    hidden: PositiveInt = 128
    iterations: PositiveInt = 5
    upsampler: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (512, 256, 128, 64)

    # Not in the paper.
    normalise_features: bool = False
    absolute_difference: bool = False
    correlation_peaks: bool = False
    kept_channels: NonNegativeInt = 0
    refiner: NonNegativeInt = 0

    @model_validator(mode="after")
    def _kept_channels_are_normalised(self) -> "Architecture":
        if self.kept_channels and not self.normalise_features:
            raise ValueError("kept_channels needs normalise_features")
        return self


class ModelSpec(BaseModel):
    """Stored in the weights file, so that every device gives the same mask."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    architecture: Architecture = Architecture()
    working_pixels: int = Field(1024 * 1024, ge=64 * 64, le=MAX_WORKING_SIDE**2)
    pixel_mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    pixel_std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    threshold: float = Field(0.5, gt=0, lt=1)
    outline: float = Field(1.0, gt=0, le=1)
    training: dict[str, Any] = {}

    def working_size(self, width: int, height: int, stride: int) -> tuple[int, int]:
        """The (width, height) in whole tokens nearest to the image's shape and the working area."""
        scale = min(
            math.sqrt(self.working_pixels / (width * height)),
            MAX_WORKING_SIDE / max(width, height),
        )
        columns, rows = (max(2, round(side * scale / stride)) for side in (width, height))
        return columns * stride, rows * stride
