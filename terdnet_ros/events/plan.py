"""Where the report draws things: on a plan of the site or, without poses, on a timeline."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from terdnet_ros.config import read_yaml
from terdnet_ros.errors import InputError
from terdnet_ros.frames import NANOSECONDS, Array, image_size, resized
from terdnet_ros.images import read_rgb
from terdnet_ros.mapping.database import jpeg
from terdnet_ros.mapping.store import Keyframe

_WIDTH, _HEIGHT, _MARGIN = 600, 440, 30
_LARGEST_FLOOR = 2000  # Pixels.
Place = tuple[float, float]


class _Nav2Map(BaseModel, allow_inf_nan=False, coerce_numbers_to_str=True):
    image: str
    resolution: Annotated[float, Field(gt=0)]
    origin: tuple[float, float, float]  # x, y and yaw of the image's lower left corner.
    negate: bool = False


class Floor(NamedTuple):
    picture: bytes  # JPEG.
    corners: Array  # (3, 3), in the map frame: its top left, top right and bottom left.

    @classmethod
    def from_nav2(cls, path: Path) -> "Floor":
        try:
            facts = _Nav2Map.model_validate(read_yaml(path))
        except ValidationError as error:
            names = ", ".join(str(problem["loc"][0]) for problem in error.errors())
            raise InputError(f"{path} is not a map.yaml of Nav2: check its {names}.") from error
        image = read_rgb(path.parent / facts.image)
        (x, y, yaw), sides = facts.origin, np.array(image_size(image))
        across, up = facts.resolution * sides * np.exp(1j * yaw) * (1, 1j)
        corners = complex(x, y) + np.array([up, up + across, 0])
        width, height = np.ceil(sides * min(_LARGEST_FLOOR / sides.max(), 1)).astype(int).tolist()
        picture = resized(255 - image if facts.negate else image, (width, height))
        return cls(jpeg(picture, 85), np.column_stack([corners.real, corners.imag, np.zeros(3)]))


class Plan:
    """From the map frame to the drawing. Up is the axis that the cameras hold upright."""

    size, caption = (_WIDTH, _HEIGHT), "The route from above"

    def __init__(self, poses: Array, points: Array, floor: Floor | None = None) -> None:
        up = -poses[:, :3, 1].mean(axis=0)
        axis, extent = int(np.abs(up).argmax()), np.ptp(poses[:, :3, 3], axis=0)
        # A camera that looks at the floor says little. z is the convention, unless it is travelled.
        if floor or (abs(up[2]) > 0.1 and extent[2] < 2 * extent[axis] + 1):
            axis = 2
        right, sign = np.eye(3)[int(axis == 0)], 1 if floor else np.sign(up[axis]) or 1
        self._axes = np.array([right, -np.cross(np.eye(3)[axis] * sign, right)])
        flat, self.floor = points @ self._axes.T, floor
        self._centre = (flat.min(axis=0) + flat.max(axis=0)) / 2
        room = np.array(self.size) - 2 * _MARGIN
        # The walls around the route belong in the picture.
        self.scale = float(np.min(room / (np.ptp(flat, axis=0).clip(2) + 4 * bool(floor))))

    def place(self, position: Sequence[float] | Array) -> Place:
        x, y = (self._axes @ position - self._centre) * self.scale + np.divide(self.size, 2)
        return round(float(x), 1), round(float(y), 1)

    @property
    def bar(self) -> tuple[str, int]:
        """The scale's label and length."""
        metres = 10 ** math.floor(math.log10(_WIDTH / 4 / self.scale))
        return f"{metres} m", round(metres * self.scale)

    @property
    def floor_matrix(self) -> list[float]:
        """SVG's, from the unit square to the floor's picture."""
        assert self.floor
        corner, right, bottom = np.array([self.place(own) for own in self.floor.corners])
        return np.concatenate([right - corner, bottom - corner, corner]).round(1).tolist()


class Timeline:
    """The keyframes, by their time in the recording. Later sessions follow on."""

    size, caption, floor = (_WIDTH, 110), "The route, by its time in the mapping lap", None

    def __init__(self, keyframes: Sequence[Keyframe], poses: Array) -> None:
        order = np.argsort(poses[:, 0, 3], kind="stable")
        # An accepted change has a stamp of another lap.
        steps = np.diff([keyframes[i].stamp for i in order]) / NANOSECONDS
        steps = np.where((steps >= 0) & (steps < 60), steps, 0.5)
        self._x, self._seconds = poses[order, 0, 3], np.append(0, steps.cumsum())
        self.scale = (_WIDTH - 2 * _MARGIN) / max(float(self._seconds[-1]), 4)

    def seconds(self, position: Sequence[float] | Array) -> float:
        return float(np.interp(position[0], self._x, self._seconds))

    def place(self, position: Sequence[float] | Array) -> Place:
        return round(_MARGIN + self.scale * self.seconds(position), 1), 45.0

    @property
    def bar(self) -> tuple[str, int]:
        seconds = 10 ** math.floor(math.log10(_WIDTH / 4 / self.scale))
        return f"{seconds} s", round(seconds * self.scale)
