"""The settings of a training run, and of an adaptation."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from terdnet_ros.config import Config, Settings, validated
from terdnet_ros.inputs.pairs import FOLDS
from terdnet_ros.models.catalogue import TANET_PIXELS, spec_named
from terdnet_ros.models.spec import AnyArchitecture, Architecture, ModelSpec, Pixels, Side

# Changing them keeps a checkpoint.
FOR_INFERENCE = {"threshold", "outline", "gpu_resolution", "max_working_pixels"}
Share = Annotated[float, Field(ge=0.05, le=1)]
IN_SPEC = {"architecture", "input_size", "working_pixels", *FOR_INFERENCE}


class Scale(Settings):
    """One size at which scenes are shown."""

    tokens: tuple[PositiveInt, PositiveInt]  # Across and down.
    batch: int = Field(ge=2)
    field: tuple[Share, Share] = (0.7, 1.0)  # The least and the most of a scene's side.


class Recipe(Settings):
    """The defaults train the paper's decoder with the paper's loss and optimiser."""

    architecture: AnyArchitecture = Architecture()
    input_size: tuple[Side, Side] | None = None
    working_pixels: Pixels = 384 * 288
    max_working_pixels: Pixels | None = None
    gpu_resolution: Side | None = None
    threshold: float = Field(0.5, gt=0, lt=1)
    outline: float = Field(1.0, gt=0, le=1)

    # For synthetic scenes.
    scenes: PositiveInt = 1000
    validation_scenes: PositiveInt = 50
    scene_tokens: tuple[PositiveInt, PositiveInt] = (18, 14)  # Across and down.
    scales: tuple[Scale, ...] = ()  # Each step draws one. Without any, scenes are shown whole.
    echoes: PositiveInt = 1  # Steps that each batch of crops serves, with other pairs of visits.
    held_out: tuple[str, ...] = ()  # Sets in revisits/ or multiview/ that only validate.
    laps: tuple[str, ...] = ()  # Sets in revisits/ whose folders are laps of one route.
    fixed_cameras: tuple[str, ...] = ()  # Sets in revisits/ that need no alignment.
    foliage: tuple[str, ...] = ()  # Sets in revisits/ whose images are filled with trees.
    people: NonNegativeInt = 0  # Pictures from which the model learns to know people.
    rendered_share: float = Field(0.0, ge=0, le=1)

    # For labelled pairs.
    benchmark: Literal["", "vl-cmu-cd", "pcd", "tsunami", "gsv", "pscd", "changesim"] = ""
    fold: int | None = Field(None, ge=0, lt=FOLDS)
    validation_share: float = Field(0.1, gt=0, lt=1)
    crop_step: NonNegativeInt = 0
    rotations: bool = False
    flips: bool = False
    epochs: float = Field(0.0, ge=0)

    steps: PositiveInt = 2000
    batch: int = Field(4, ge=2)
    optimiser: Literal["adam", "muon"] = "adam"
    learning_rate: PositiveFloat = 1e-4
    schedule: Literal["cosine", "linear"] = "cosine"
    encoder_rate: PositiveFloat = 1.0
    settled_share: float = Field(0.0, ge=0, le=1)
    layer_decay: float = Field(1.0, gt=0, le=1)
    weight_decay: float = Field(0.0, ge=0)
    max_gradient: float = Field(1.0, ge=0)
    feature_dropout: float = Field(0.0, ge=0, lt=1)
    appearance_dropout: float = Field(0.0, ge=0, lt=1)
    twin_share: float = Field(0.15, ge=0, lt=1)
    matched_attention: bool = False
    balance_classes: bool = True
    dice_weight: float = Field(0.0, ge=0)
    small_weight: float = Field(0.0, ge=0)
    coarse_weight: float = Field(0.0, ge=0)
    sample_iterations: bool = False
    mixed_precision: bool = True
    feature_cache: float = Field(20.0, ge=0)  # Gigabytes.
    checkpoint_steps: PositiveInt = 50
    seed: NonNegativeInt = 0

    @model_validator(mode="before")
    @classmethod
    def _architecture_by_name(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and isinstance(name := values.get("architecture"), str):
            return {**values, "architecture": spec_named(name).architecture}
        return values

    @model_validator(mode="after")
    def _makes_a_spec(self) -> "Recipe":
        _ = self.spec
        return self

    @property
    def spec(self) -> ModelSpec:
        pixels = TANET_PIXELS if self.architecture.network == "tanet" else {}
        return validated(ModelSpec, {**self.model_dump(include=IN_SPEC), **pixels})

    def scene_size(self, stride: int) -> tuple[int, int]:
        return self.input_size or (self.scene_tokens[0] * stride, self.scene_tokens[1] * stride)


class AdaptConfig(Config):
    false_alarms: float = Field(
        0.02, ge=0, le=100, description="Percent of unchanged pixels that may be flagged."
    )
    minutes: float = Field(
        9.0, ge=0.1, le=600, description="It ends within about this time, with fewer frames."
    )
