"""The settings of the misalignment test."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from terdnet_ros.config import Config, EventConfig, NodeConfig, OptionalPath, UserPath

_LARGEST = 300  # Beyond it, a homography's corners may cross.


def _numbers(value: Any) -> Any:
    return re.findall(r"[^\s,\[\]]+", str(value)) if isinstance(value, str | int) else value


Magnitudes = Annotated[
    tuple[Annotated[int, Field(gt=0, le=_LARGEST)], ...], BeforeValidator(_numbers)
]


class RobustnessConfig(Config):
    dataset: OptionalPath = Field(None, description="A bag, or a folder of pairs.")
    map_path: OptionalPath = Field(  # type: ignore[assignment]
        None, description="The bag's map, which is only read. Empty: the bag's own first lap."
    )
    truth: str = Field("", description="The bag's topic of true masks. Empty: the simulator's.")
    polarity: Literal["", "white", "black"] = Field(
        "", description="What marks change, if the masks leave that in doubt."
    )
    pixels: Magnitudes = Field((50, 100), min_length=1, description="Magnitudes, of 1024.")
    cases: int = Field(
        0, ge=0, description="How many to test, evenly spread. 0: all pairs, or 8 frames of a bag."
    )
    min_retention: float = Field(
        0.9, ge=0, description="The test fails if a perturbation keeps less of the F1 than this."
    )
    out: UserPath = Field(Path("out/robustness"), description="Folder for the results.")


# The test decides these for itself.
_DECIDED = ("mode", "alignment", *EventConfig.model_fields, *NodeConfig.model_fields)
SETTINGS = [name for name in RobustnessConfig.model_fields if name not in _DECIDED]
