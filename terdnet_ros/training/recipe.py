"""The settings of a training run."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from terdnet_ros.config import Settings
from terdnet_ros.models.spec import MAX_WORKING_SIDE, Architecture


class Recipe(Settings):
    """The defaults train the paper's decoder with the paper's loss and optimiser."""

    architecture: Architecture = Architecture()
    working_pixels: int = Field(384 * 288, ge=64 * 64, le=MAX_WORKING_SIDE**2)
    threshold: float = Field(0.5, gt=0, lt=1)
    outline: float = Field(1.0, gt=0, le=1)

    scenes: PositiveInt = 1000
    validation_scenes: PositiveInt = 50
    scene_tokens: tuple[PositiveInt, PositiveInt] = (18, 14)  # Across and down.
    laps: tuple[str, ...] = ()  # Sets in revisits/ whose folders are laps of one route.
    fixed_cameras: tuple[str, ...] = ()  # Sets in revisits/ that need no alignment.
    foliage: tuple[str, ...] = ()  # Sets in revisits/ whose images are filled with trees.
    rendered_share: float = Field(0.0, ge=0, le=1)

    steps: PositiveInt = 2000
    batch: int = Field(4, ge=2)
    optimiser: Literal["adam", "muon"] = "adam"
    learning_rate: PositiveFloat = 1e-4
    weight_decay: float = Field(0.0, ge=0)
    feature_dropout: float = Field(0.0, ge=0, lt=1)
    appearance_dropout: float = Field(0.0, ge=0, lt=1)
    twin_share: float = Field(0.15, ge=0, lt=1)
    dice_weight: float = Field(0.0, ge=0)
    small_weight: float = Field(0.0, ge=0)
    coarse_weight: float = Field(0.0, ge=0)
    sample_iterations: bool = False
    seed: NonNegativeInt = 0
