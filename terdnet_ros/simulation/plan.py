"""What can be chosen about a simulated route."""

from typing import Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field

from terdnet_ros.config import OptionalPath, Settings

Lighting = Literal["day", "evening", "night"]


class RoutePlan(Settings):
    seed: int = Field(0, ge=0, description="Decides the site, its changes and all noise.")
    split: Literal["test", "train"] = Field(
        "test", description="test or train. No site of one split occurs in the other."
    )
    site: Literal["storeroom", "corridor"] = Field(
        "storeroom", description="storeroom, with racks, or corridor, which is bare."
    )
    meshes: OptionalPath = Field(
        None, description="Folder of models for the loose objects. Empty: cartons and drums."
    )
    step: float = Field(0.2, ge=0.01, le=2, description="Metres between frames.")
    speed: float = Field(0.5, ge=0.01, le=10, description="Metres a second.")
    offset: float = Field(
        0.1, ge=0, le=1, description="Metres by which the second lap runs beside the first."
    )
    turn: float = Field(
        2.0, ge=0, le=90, description="Degrees by which the second lap looks aside."
    )
    pose_error: float = Field(0.02, ge=0, le=5, description="Metres by which each pose is wrong.")
    pose_angle_error: float = Field(
        0.5, ge=0, le=180, description="Degrees by which each pose is wrong."
    )
    drift: float = Field(
        0.0, ge=0, le=5, description="Metres, and tens of degrees, by which the second lap drifts."
    )
    depth_noise: float = Field(
        0.0, ge=0, le=10, description="1 gives the noise and the holes of a stereo depth camera."
    )
    pitch: float = Field(6.0, ge=-45, le=60, description="Degrees by which the camera looks down.")
    roll: float = Field(0.0, ge=-180, le=180, description="Degrees by which it is rolled.")
    lighting: Lighting = Field(
        "evening", description="Of the second lap: day, as in the first, evening or night."
    )
    added: int = Field(3, ge=0, le=4, description="Objects that only the second lap has.")
    removed: int = Field(3, ge=0, le=4, description="Objects that only the first lap has.")
    moved: int = Field(1, ge=0, le=4, description="Objects that move between the laps.")
    smallest: float = Field(
        1.0, ge=0.05, le=1, description="Loose objects shrink by random factors from this to 1."
    )
    passers_by: int = Field(0, ge=0, le=10, description="People who walk about in both laps.")
    stops: float = Field(0.0, ge=0, le=600, description="Seconds that they stand, after each 4 m.")
    field_of_view: float = Field(70.0, ge=30, le=120, description="Degrees from side to side.")
    lens: Literal["pinhole", "fisheye"] = Field("pinhole", description="pinhole or fisheye.")

    def random(self, purpose: str) -> Generator:
        """Each purpose has its own stream, so that one option leaves all else as it was."""
        return np.random.default_rng([*f"{self.split}/{purpose}/".encode(), self.seed])
