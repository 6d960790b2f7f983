"""The shapes that a network can have."""

from typing import Annotated, Any, Literal

from pydantic import (
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from terdnet_ros.config import Settings

Scope = Literal[1, 3, 5, 7]
# A network is built before its file's tensors are checked, so its size has to be bounded.
_WIDEST = 2048
Width = Annotated[int, Field(gt=0, le=_WIDEST)]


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
