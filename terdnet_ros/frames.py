"""What goes into a patrol and what comes out."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import Enum
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from terdnet_ros.errors import InputError

Array = NDArray[Any]
Vector = tuple[float, float, float]
NANOSECONDS = 1_000_000_000
MAX_SIDE, MAX_MEGAPIXELS = 16384, 80
NO_POSE: Array = np.zeros((4, 4))  # A frame has this very array in place of None.
UNKNOWN: Vector = (math.nan,) * 3


def check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE or width * height > MAX_MEGAPIXELS * 1e6:
        raise InputError(
            f"the image is {width}x{height}; "
            f"the limits are {MAX_SIDE} px on a side and {MAX_MEGAPIXELS} megapixels"
        )


def image_size(image: Array) -> tuple[int, int]:
    """Width and height, in the order that OpenCV takes them."""
    return image.shape[1], image.shape[0]


def halve(pixels: Array) -> Array:
    return cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def resized(image: Array, size: tuple[int, int]) -> Array:
    # OpenCV halves ten times as fast as it shrinks by any other ratio.
    while all(
        own % 2 == 0 and own >= 3 * to for own, to in zip(image_size(image), size, strict=True)
    ):
        image = halve(image)
    method = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(image, size, interpolation=method)


def resized_mask(mask: Array, size: tuple[int, int]) -> Array:
    """bool in, bool out."""
    return cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT) > 0


def remap_image(image: Array, coordinates: Array, interpolation: int = cv2.INTER_LINEAR) -> Array:
    """The image's values at float32 (H, W, 2) places. Beyond its border, those of the border."""
    maps: Any = coordinates, None
    if interpolation != cv2.INTER_NEAREST:
        # OpenCV 4 rounds to 1/32 px and 5 does not. A replay must align as the robot did.
        maps = cv2.convertMaps(*maps, cv2.CV_16SC2)  # type: ignore[call-overload]
    return cv2.remap(image, maps[0], maps[1], interpolation, None, cv2.BORDER_REPLICATE)


def resampling(source: tuple[int, int], target: tuple[int, int]) -> Array:
    """The homography of resizing an image from one (width, height) to another."""
    sx, sy = target[0] / source[0], target[1] / source[1]
    return np.array([[sx, 0, (sx - 1) / 2], [0, sy, (sy - 1) / 2], [0, 0, 1]])


def same_shape(a: tuple[int, int], b: tuple[int, int]) -> bool:
    """Whether two sizes have one aspect ratio, to within rounding."""
    return abs(a[0] * b[1] / (a[1] * b[0]) - 1) < 0.02


@dataclass(frozen=True, eq=False)
class Camera:
    """Intrinsics K (3x3) for images of the given size, and the lens distortion as calibrated."""

    width: int
    height: int
    K: Array
    distortion_model: str = ""
    distortion: tuple[float, ...] = ()

    @property
    def zoom(self) -> float:
        """The focal length, in widths of the image."""
        return float(self.K[0, 0] / self.calibrated_size[0])

    @property
    def calibrated_size(self) -> tuple[int, int]:
        """A K that was left at another size has its centre far off, and alike on both axes."""
        across, down = (2 * self.K[:2, 2] / (self.width, self.height)).tolist()
        if (
            min(across, down) > 0.1
            and abs(math.log(across / down)) < 0.12 < abs(math.log(across)) / 3
        ):
            return round(across * self.width), round(across * self.height)
        return self.width, self.height

    def K_at(self, size: tuple[int, int]) -> Array:
        """K for the same view resampled to another (width, height)."""
        return resampling(self.calibrated_size, size) @ self.K


@dataclass(frozen=True, eq=False)
class Frame:
    stamp: int  # Nanoseconds.
    image: Array  # uint8 RGB (H, W, 3).
    pose: Array = field(
        default_factory=lambda: NO_POSE
    )  # 4x4, from the camera's optical frame to the map frame.
    camera: Camera | None = None
    depth: Array | None = None  # float32 metres (H, W), 0 where unknown.
    pose_sigma: float = 0.0  # Standard deviation in metres, if localisation reports one.
    heading_sigma: float = 0.0  # Degrees.
    exclude: Array | None = None  # bool, at any size: pixels that are to raise no event.
    frame_id: str = ""  # The camera's name.

    def __post_init__(self) -> None:
        if self.pose is None:
            object.__setattr__(self, "pose", NO_POSE)

    @property
    def has_pose(self) -> bool:
        return self.pose is not NO_POSE

    @property
    def zoom(self) -> float | None:
        return self.camera.zoom if self.camera else None


class StampWatch:
    """Notices images whose stamps stand still, or merely count them."""

    _LEAST_STEP, _STALLED = NANOSECONDS // 2000, 3

    def __init__(self) -> None:
        self._last, self._alike = 0, 0

    def add(self, stamp: int) -> None:
        """Call once for each image."""
        self._alike = self._alike + 1 if abs(stamp - self._last) < self._LEAST_STEP else 1
        self._last = stamp

    @property
    def fault(self) -> str:
        if self._alike < self._STALLED:
            return ""
        return "the images' stamps do not advance; each must be the time of its exposure"


class Status(str, Enum):
    COMPARED = "compared"
    RECORDED = "recorded"
    NO_POSE = "no pose"
    NO_KEYFRAME = "no keyframe"
    NOT_ALIGNED = "not aligned"
    UNUSABLE_IMAGE = "unusable image"

    @property
    def is_success(self) -> bool:
        return self in (Status.COMPARED, Status.RECORDED)


class Reason(str, Enum):
    """What held a frame back, where its status does not say. No event follows from such a frame."""

    UNSURE_POSE = "unsure pose"
    MAP_MISMATCH = "map mismatch"
    NOT_REGISTERED = "not registered"
    STALLED_STAMPS = "stalled stamps"
    DAMAGED_KEYFRAME = "damaged keyframe"
    IGNORED = "ignored"
    OPEN_EVENT = "open event"
    WRONG_POSES = "wrong poses"
    FROZEN_IMAGE = "frozen image"
    MAP_MOVED = "map moved"


class Notice(str, Enum):
    """A fault that was worked around, and that someone should mend."""

    NOT_OPTICAL = "not optical"
    STAMP_OFFSET = "stamp offset"
    CALIBRATION_SIZE = "calibration size"
    MAP_MOVED = "map moved"
    DIRTY_LENS = "dirty lens"


@dataclass(frozen=True)
class Region:
    """One connected patch of change, in the live image's pixels."""

    x: int
    y: int
    width: int
    height: int
    area: int
    confidence: float

    @property
    def box(self) -> tuple[slice, slice]:
        """Its rows and its columns."""
        return np.s_[self.y : self.y + self.height, self.x : self.x + self.width]

    def holds(self, other: "Region") -> bool:
        """Whether the other's box lies within its own."""
        return all(
            a.start <= b.start and b.stop <= a.stop
            for a, b in zip(self.box, other.box, strict=True)
        )


@dataclass(frozen=True, eq=False)
class Change:
    """The comparison of two images. Masks are uint8, 0 or 255, at the live image's size."""

    mask: Array
    valid: Array
    regions: tuple[Region, ...]
    scores: Array | None = None  # float32, from 0 to 1.

    @classmethod
    def unseen(cls, image: Array) -> "Change":
        """For scoring a frame that was not compared: no pixel is valid."""
        nothing = np.zeros(image.shape[:2], np.uint8)
        return cls(nothing, nothing, ())

    @property
    def changed_fraction(self) -> float:
        return np.count_nonzero(self.mask) / self.mask.size

    @property
    def valid_fraction(self) -> float:
        return np.count_nonzero(self.valid) / self.valid.size


@dataclass(frozen=True)
class Match:
    """A keyframe, and how far the camera is from it in metres and degrees. NaN without poses."""

    keyframe_id: int
    distance: float
    angle: float


class Located(str, Enum):
    """How the distance to a change is known."""

    DEPTH = "depth"
    TRIANGULATED = "triangulated"
    GUESSED = "guessed"
    UNKNOWN = "unknown"  # There are no poses, so its position and size are NaN.


class Kind(str, Enum):
    APPEARED = "appeared"
    DISAPPEARED = "disappeared"
    CHANGED = "changed"  # Moved, replaced or repainted.


class State(str, Enum):
    OPEN = "open"
    CLEARED = "cleared"  # The scene is as the map has it again.
    SUPERSEDED = "superseded"  # Something else has happened there, which is an event of its own.
    ACCEPTED = "accepted"
    IGNORED = "ignored"


@dataclass(frozen=True)
class Event:
    """One confirmed change. Times are image stamps in nanoseconds; places are in the map frame."""

    id: int
    state: State
    kind: Kind
    confidence: float
    first_seen: int
    confirmed: int
    last_seen: int
    cleared: int | None
    position: Vector  # Of its centre.
    size: Vector
    located: Located
    # The rest is of the frame that shows it best.
    stamp: int
    keyframe_id: int
    camera_position: Vector
    camera_orientation: tuple[float, float, float, float]  # x, y, z, w.
    region: Region
    before: bytes = field(repr=False)  # JPEG crops of one size.
    after: bytes = field(repr=False)
    # Polygons round the change, as x, y, x, y... in shares of the crops.
    outline: tuple[tuple[float, ...], ...] = field(default=(), repr=False)
    camera: str = ""
    uid: str = ""  # Unique across robots and cameras.
    revision: int = 0  # Counts the changes to all events of its store.

    def summary(self) -> dict[str, Any]:
        return json_fields(self)


def json_fields(record: Any) -> dict[str, Any]:
    """A dataclass's values for JSON, without the crops."""
    values = asdict(record).items()
    return {name: or_null(value) for name, value in values if not isinstance(value, bytes)}


def or_null(value: Any) -> Any:
    """JSON has no NaN."""
    first = value[0] if isinstance(value, tuple) and value else value
    return None if isinstance(first, float) and math.isnan(first) else value


@dataclass(frozen=True, eq=False)
class Result:
    """What became of one frame. `change` and the images are set only when it was compared."""

    stamp: int
    status: Status
    detail: str = ""
    match: Match | None = None
    change: Change | None = None
    before: Array | None = None  # The keyframe, at the working resolution.
    after: Array | None = None  # The live image.
    raised: tuple[Event, ...] = ()  # Confirmed by this frame, or by the still before it.
    cleared: tuple[Event, ...] = ()
    in_view: tuple[int, ...] = ()  # The ids of the open events that this frame shows.
    reason: Reason | None = None
    notices: Mapping[Notice, str] = field(default_factory=dict)  # With their words.

    @property
    def problem(self) -> str:
        """What a user should be warned of, if anything."""
        is_fine = self.status is Status.RECORDED or not self.detail
        return "" if is_fine else f"{self.status.value}: {self.detail}"

    def summary(self) -> dict[str, Any]:
        """Plain values, named as in the Result message."""
        fields: dict[str, Any] = {"status": self.status.value, "detail": self.detail}
        fields["reason"] = self.reason.value if self.reason else ""
        fields["notices"] = [notice.value for notice in self.notices]
        if self.match:
            fields |= {name: or_null(value) for name, value in asdict(self.match).items()}
        if self.change:
            fields["changed_fraction"] = self.change.changed_fraction
            fields["valid_fraction"] = self.change.valid_fraction
            fields["regions"] = [asdict(region) for region in self.change.regions]
            fields["event_ids"] = list(self.in_view)
        return fields
