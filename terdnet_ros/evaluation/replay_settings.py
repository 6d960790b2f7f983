"""The settings of a replay through the live node."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from terdnet_ros.config import Config, OptionalPath, UserPath


class ReplayConfig(Config):
    bag: UserPath = Field(description="A ROS 1 or ROS 2 bag.")
    out: UserPath = Field(
        Path("out/replay"), description="Folder for the masks, events and report."
    )
    mode: Literal["auto", "detect"] = Field(
        "detect", description="detect only reads the map; auto also records new places."
    )
    truth: str = Field("", description="A topic or a folder of true masks.")
    objects: OptionalPath = Field(None, description="True objects, as in truth.json.")
    rate: float = Field(1.0, gt=0, description="Speed of playing; 1 is as recorded.")
    start: float = Field(0.0, ge=0, description="Skip this many seconds of the bag.")
    end: float = Field(0.0, ge=0, description="Stop this many seconds into the bag. 0: at its end.")

    def of_patrol(self) -> Config:
        return Config(**self.model_dump(include=set(Config.model_fields)))


# The replay decides these for itself.
SETTINGS = [n for n in ReplayConfig.model_fields if n not in ("events_path", "autostart", "paused")]
