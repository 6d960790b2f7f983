"""Everything that, together with the tensors, defines a model."""

import math
from typing import Annotated, Any, Literal

from pydantic import (
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from terdnet_ros.config import MAX_WORKING_SIDE, Settings
from terdnet_ros.errors import ModelError
from terdnet_ros.frames import Array, image_size, resized

Scope = Literal[1, 3, 5, 7]
# A network is built before its file's tensors are checked, so its size has to be bounded.
_WIDEST = 2048
Width = Annotated[int, Field(gt=0, le=_WIDEST)]

Side = Annotated[int, Field(ge=32, le=MAX_WORKING_SIDE)]
Pixels = Annotated[int, Field(ge=64 * 64, le=MAX_WORKING_SIDE**2)]
_USUAL_AREA = 640 * 480


class Architecture(Settings):
    """A TERDNet. The defaults are the paper's."""

    network: Literal["terdnet"] = "terdnet"
    encoder: str = "sam-b"
    tuning: Literal["frozen", "lora", "vpt", "full"] = "frozen"
    tuning_size: Width = 8  # LoRA's rank, or the prompts of each block.
    fusion: Literal["both", "features", "local", "global"] = "both"
    radius: int = Field(4, gt=0, le=16)
    projected: Width = 64
    fused: Width = 512
    gru: Literal["three_gate", "basic", "none"] = "three_gate"
    hidden: Width = 128
    iterations: int = Field(5, gt=0, le=100)
    upsampler: tuple[Width, Width, Width, Width] = (512, 256, 128, 64)

    # In the authors' code, though not in their paper.
    rectified_correlation: bool = False
    upsampler_bias: bool = False

    # In neither.
    normalise_features: bool = False
    absolute_difference: bool = False
    correlation_peaks: bool = False
    kept_channels: int = Field(0, ge=0, le=_WIDEST)
    matching_heads: int = Field(0, ge=0, le=16)
    refiner: int = Field(0, ge=0, le=_WIDEST)
    tolerant_refiner: bool = False

    @model_validator(mode="after")
    def _options_fit_together(self) -> "Architecture":
        if self.kept_channels and not self.normalise_features:
            raise ValueError("kept_channels needs normalise_features")
        if self.tolerant_refiner and not self.refiner:
            raise ValueError("tolerant_refiner needs a refiner")
        if self.tuning in ("lora", "vpt") and self.encoder.startswith("resnet"):
            raise ValueError(f"tuning {self.tuning} needs a transformer, not {self.encoder}")
        return self

    @property
    def predictions(self) -> int:
        return 1 if self.gru == "none" else self.iterations


class TaNetArchitecture(Settings):
    """A TANet. The defaults are DR-TANet with CHVA."""

    network: Literal["tanet"] = "tanet"
    encoder: Literal["resnet18"] = "resnet18"
    tuning: Literal["full"] = "full"
    scopes: tuple[Scope, Scope, Scope, Scope] = (7, 5, 3, 1)  # From the finest level.
    groups: int = Field(4, ge=1)
    relative_positions: bool = True
    chva: bool = True

    @model_validator(mode="after")
    def _groups_divide_the_channels(self) -> "TaNetArchitecture":
        if 64 % self.groups:
            raise ValueError("groups must divide 64")
        return self

    @property
    def predictions(self) -> int:
        return 1


def _network_of(value: Any) -> Any:
    return (value if isinstance(value, dict) else getattr(value, "__dict__", {})).get(
        "network", "terdnet"
    )


AnyArchitecture = Annotated[
    Annotated[Architecture, Tag("terdnet")] | Annotated[TaNetArchitecture, Tag("tanet")],
    Discriminator(_network_of),
]


class ModelSpec(Settings):
    """Stored in the weights file, so that every device gives the same mask."""

    architecture: AnyArchitecture = Architecture()
    input_size: tuple[Side, Side] | None = None  # Every image is stretched to it, as in the papers.
    working_pixels: Pixels = 1024 * 1024
    max_working_pixels: Pixels | None = None  # Up to which those grow for a larger camera.
    gpu_resolution: Side | None = None  # For a model that was trained at several scales.
    resolution: int = Field(0, exclude=True)  # A run's own choice, which no file keeps.
    pixel_mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    pixel_std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    threshold: float = Field(0.5, gt=0, lt=1)
    outline: float = Field(1.0, gt=0, le=1)
    # Logistic regression from a token to "person": its weights, and last its bias.
    people: tuple[float, ...] = ()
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
        return resized(image, self.working_size(*image_size(image), stride))

    def working_size(self, width: int, height: int, stride: int) -> tuple[int, int]:
        """The (width, height) in whole tokens nearest to the image's shape and the wanted size."""
        if self.input_size:
            return self.input_size
        area, most = width * height, self.max_working_pixels or self.working_pixels
        pixels = min(self.working_pixels * max(area / _USUAL_AREA, 1) ** (2 / 3), most)
        scale = min(math.sqrt(pixels / area), MAX_WORKING_SIDE / max(width, height))
        if self.resolution:  # Enlarging an image further than usual would add nothing to it.
            scale = min(self.resolution / max(width, height), max(scale, 1))
        columns, rows = (max(2, round(side * scale / stride)) for side in (width, height))
        return columns * stride, rows * stride
