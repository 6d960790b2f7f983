"""Every setting, declared once, and the files that hold them.

ROS parameters, launch arguments and CLI options all come from here.
"""

import difflib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from terdnet_ros.errors import InputError
from terdnet_ros.files import expanded

UserPath = Annotated[
    Path,
    BeforeValidator(lambda path: str(path) if isinstance(path, int) else path),
    AfterValidator(expanded),
]
# ROS parameters have no null, so an empty string stands for it.
OptionalPath = Annotated[UserPath | None, BeforeValidator(lambda value: value or None)]
MAX_WORKING_SIDE = 1024  # SAM's position tables end here.
AlignmentMethod = Literal["parallax", "homography", "none"]
FrameName = Annotated[str, AfterValidator(lambda name: name.lstrip("/"))]


# What may change while a patrol runs.
TUNABLE = (
    "threshold",
    "min_region",
    "confirm_time",
    "ignore_people",
    "max_pose_sigma",
    "max_heading_sigma",
    "max_rate",
)

WEIGHTS_HASH = "weights_sha256"  # A run records it beside its settings.
_LARGEST = 1_000_000  # Bytes.
_SECTION = "ros__parameters"


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, protected_namespaces=()
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_names(cls, values: Any) -> Any:
        for name in values if isinstance(values, Mapping) else ():
            if name not in cls.model_fields:
                nearest = difflib.get_close_matches(str(name), cls.model_fields, 1, cutoff=0)[0]
                raise ValueError(f"unknown name '{name}'; did you mean '{nearest}'?")
        return values


class ModelConfig(Settings):
    model: str = Field(
        "terdnet-dino", description="A shipped model's name, a weights file, or an ONNX export."
    )
    device: str = Field("auto", description="auto (CUDA if present), cpu, cuda or cuda:N.")
    runtime: Literal["auto", "openvino", "onnxruntime", "torch"] = Field(
        "auto", description="auto (the fastest for the device), openvino, onnxruntime or torch."
    )
    precision: Literal["auto", "float32", "float16", "bfloat16", "int8"] = Field(
        "auto", description="auto (float16 on CUDA, else int8), float32, or another by name."
    )
    encoder_weights: OptionalPath = Field(
        None, description="The encoder's .safetensors or .pth file. Empty: use Hugging Face."
    )
    resolution: int = Field(
        0, le=MAX_WORKING_SIDE, description="Long side at which frames are compared. 0: by device."
    )
    threshold: float = Field(
        0.0, ge=0, lt=1, description="Score that a change must pass somewhere. 0: the model's own."
    )
    min_region: float = Field(
        0.00005, ge=0, le=1, description="Smaller patches, as a share of the image, are dropped."
    )
    alignment: AlignmentMethod = Field(
        "parallax", description="parallax, or for comparison a single homography, or none."
    )

    @field_validator("resolution")
    @classmethod
    def _shows_something(cls, side: int) -> int:
        if side and side < 128:
            raise ValueError("it is a number of pixels, at least 128")
        return side


class InputConfig(Settings):
    image_topic: str = Field(
        "/camera/image_raw",
        min_length=1,
        description="Image, or CompressedImage when the name ends in /compressed.",
    )
    camera_info_topic: str = Field("", description="Empty: camera_info beside the image topic.")
    depth_topic: str = Field("", description="Depth registered to the image. Empty: none.")
    exclude_topic: str = Field(
        "", description="A mask from your own detector, whose pixels raise no event. Empty: none."
    )
    use_pose: bool = Field(True, description="False: find keyframes from the images alone.")
    tf_topic: str = Field(
        "/tf", min_length=1, description="Such as /robot1/tf. Its static twin ends in _static."
    )
    pose_topic: str = Field(
        "", description="Odometry, PoseStamped or PoseWithCovarianceStamped. Empty: use TF."
    )
    pose_frame: FrameName = Field(
        "", description="Whose pose pose_topic gives. Empty: Odometry's child frame, or base_link."
    )
    covariance_topic: str = Field(
        "/amcl_pose", description="If it exists, its covariance counts in place of pose_topic's."
    )
    map_frame: FrameName = Field(
        "map", min_length=1, description="The fixed frame. A map in odom holds for one run only."
    )
    pose_wait: float = Field(
        0.6, ge=0, le=10, description="Seconds that an image waits for a newer pose, or for depth."
    )
    max_pose_gap: float = Field(
        1.0, gt=0, le=60, description="Poses more seconds apart than this are not interpolated."
    )

    @property
    def static_topic(self) -> str:
        return f"{self.tf_topic}_static"

    @property
    def localiser_topic(self) -> str:
        """A robot whose TF is in a namespace has its AMCL there too."""
        is_default = self.covariance_topic == InputConfig.model_fields["covariance_topic"].default
        return self.tf_topic.rpartition("/")[0] * is_default + self.covariance_topic

    @property
    def depth_wait(self) -> float:
        """Depth takes time to compute, even where poses never have to be waited for."""
        return max(self.pose_wait, 0.5)


def default_map_path(namespace: str = "/scd") -> Path:
    """Each camera's node has a namespace of its own, and so a map of its own."""
    home = expanded(os.environ.get("ROS_HOME") or "~/.ros") / "terdnet_ros"
    return home / ("map" if namespace == "/scd" else "map" + namespace.replace("/", "."))


class MapConfig(Settings):
    map_path: Annotated[UserPath, BeforeValidator(lambda path: path or default_map_path())] = Field(
        default_factory=default_map_path,
        description="Folder of the keyframe map. Empty: terdnet_ros/map in the ROS home.",
    )
    mode: Literal["auto", "map", "detect"] = Field(
        "auto",
        description="map records, detect compares, auto records new places and compares old ones.",
    )
    appearance: str = Field(
        "", description="A name, such as night, under which mode map records known places again."
    )
    keyframe_distance: float = Field(0.15, ge=0.001, description="Metres between keyframes.")
    keyframe_angle: float = Field(5.0, ge=0.01, le=180, description="Degrees between keyframes.")
    max_distance: float = Field(
        1.0, gt=0, description="Metres that a keyframe reaches, unless the next is further away."
    )
    max_angle: float = Field(
        30.0, gt=0, le=180, description="A keyframe turned by more degrees is not compared."
    )
    feature_cache: float = Field(
        2.0, ge=0, description="Gigabytes of disk for keyframes' features. 0: none."
    )

    @property
    def records(self) -> bool:
        """Whether the mode writes to the map."""
        return self.mode != "detect"

    @property
    def close_limits(self) -> tuple[float, float]:
        """Metres and degrees within which one keyframe can stand in for another."""
        return self.max_distance / 2, self.max_angle / 2

    @model_validator(mode="after")
    def _keyframes_reach_each_other(self) -> "MapConfig":
        if self.keyframe_distance > self.max_distance or self.keyframe_angle > self.max_angle:
            raise ValueError(
                "keyframe_distance and keyframe_angle must not exceed max_distance and max_angle, "
                "or parts of the route could never be compared"
            )
        return self


class EventConfig(Settings):
    events_path: OptionalPath = Field(
        None, description="File that keeps the events. Empty: events.sqlite3 in the map's folder."
    )
    confirm_time: float = Field(
        1.5, ge=0, le=60, description="Seconds that a change must be seen in place to be an event."
    )
    ignore_people: bool = Field(True, description="People stay in the mask, but raise no event.")
    max_pose_sigma: float = Field(
        0.5, gt=0, description="A pose less sure than this, in metres, raises no event."
    )
    max_heading_sigma: float = Field(
        30.0, gt=0, description="The same for its heading, in degrees."
    )


class NodeConfig(Settings):
    autostart: bool = Field(True, description="False: wait for a lifecycle manager.")
    paused: bool = Field(False, description="Start paused, to look only when asked to check.")
    max_rate: float = Field(0.0, ge=0, description="Most frames a second to take up. 0: no cap.")
    frame_timeout: float = Field(
        300.0, gt=0, le=86400, description="A frame that takes more seconds ends the node."
    )


class Config(NodeConfig, EventConfig, ModelConfig, MapConfig, InputConfig):
    """The settings of a patrol, live or replayed."""

    @property
    def events_file(self) -> Path:
        return self.events_path or self.map_path / "events.sqlite3"

    def plain(self) -> dict[str, Any]:
        """Values as ROS parameters hold them."""
        values = self.model_dump(mode="json")
        return {name: "" if value is None else value for name, value in values.items()}


SettingsT = TypeVar("SettingsT", bound=Settings)
ConfigT = TypeVar("ConfigT", bound=Config)


def validated(kind: type[SettingsT], values: Mapping[str, Any]) -> SettingsT:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = (
            ": ".join([*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ")])
            for problem in error.errors()
        )
        raise InputError(f"Invalid settings: {'; '.join(problems)}") from error


class _DatesAsText(SafeConstructor):
    """Maps and appearances are often named for their day."""

    yaml_constructors: ClassVar[dict[str, Any]] = SafeConstructor.yaml_constructors | {  # type: ignore[misc]
        "tag:yaml.org,2002:timestamp": SafeConstructor.construct_yaml_str
    }


def read_settings(path: Path, namespace: str = "scd") -> dict[str, Any]:
    values = read_parameters(path, namespace)
    return {
        name: value for name, value in values.items() if name not in ("use_sim_time", WEIGHTS_HASH)
    }


def read_parameters(path: Path, namespace: str = "scd") -> dict[str, Any]:
    """Of a ROS parameter file for several nodes, those meant for scd_node in this namespace."""
    values = read_yaml(path)
    if sections := dict(_sections(values)):
        own = f"{namespace.strip('/')}/scd_node"
        meant = ["**", "**/scd_node", "*/scd_node", "scd_node", own]  # Later ones override.
        names = list(sections) if len(sections) == 1 else [n for n in meant if n in sections]
        if not names:
            raise InputError(f"{path} has no section for /{own}, only: {', '.join(sections)}.")
        if stray := [name for name in values if not any(_sections({name: values[name]}))]:
            raise InputError(f"In {path}, '{stray[0]}' is not indented under a {_SECTION}.")
        values = {name: value for node in names for name, value in sections[node].items()}
    # A name with nothing after it keeps its default.
    return {name: value for name, value in values.items() if value is not None}


def read_yaml(path: Path) -> dict[str, Any]:
    # Not PyYAML, which takes `off` for false and a name given twice for its last value.
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _DatesAsText
    try:
        if path.stat().st_size > _LARGEST:
            raise InputError(f"{path} is over 1 MB, which is too large for a file of settings.")
        with path.open("rb") as file:
            values = reader.load(file) or {}
    except (OSError, ValueError, TypeError, RecursionError, YAMLError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold 'name: value' lines.")
    return values


def _sections(values: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each node's name and parameters. Namespaces may be nested keys."""
    for name, inner in values.items() if isinstance(values, dict) and len(above) < 4 else ():
        if name == _SECTION:
            yield "/".join(above), inner if isinstance(inner, dict) else {}
            if stray := sorted(map(str, set(values) - {_SECTION})):
                raise InputError(f"'{stray[0]}' must be indented under {_SECTION}, not beside it.")
        else:
            yield from _sections(inner, (*above, str(name).strip("/")))
