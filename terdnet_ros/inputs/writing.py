"""Frames, results and events as ROS messages and bags, with no ROS installed."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from rosbags.interfaces import (
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

from terdnet_ros.errors import InputError
from terdnet_ros.frames import (
    NANOSECONDS,
    Array,
    Camera,
    Change,
    Event,
    Frame,
    Match,
    Notice,
    Reason,
    Region,
    Result,
    Status,
)
from terdnet_ros.inputs.messages import read_stamp

IMAGE = "/camera/image_raw/compressed"
CAMERA_INFO = "/camera/camera_info"
DEPTH = "/camera/depth/compressedDepth"
TRUTH = "/truth/change_mask/compressed"
PEOPLE = "/truth/people_mask/compressed"
CAMERA_FRAME = "camera_optical"

TYPES = get_typestore(Stores.ROS2_JAZZY)
# The camera looks along the robot's x axis, from in front of and above its base.
MOUNT = np.array([[0, 0, 1, 0.1], [-1, 0, 0, 0], [0, -1, 0, 0.9], [0, 0, 0, 1]])
_LATCHED = Qos(
    history=QosHistory.KEEP_LAST,
    depth=1,
    reliability=QosReliability.RELIABLE,
    durability=QosDurability.TRANSIENT_LOCAL,
    deadline=QosTime(0, 0),
    lifespan=QosTime(0, 0),
    liveliness=QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=QosTime(0, 0),
    avoid_ros_namespace_conventions=False,
)

_DEFINITIONS = Path(__file__).parent.parent / "definitions"
_UNSET_RESULT: dict[str, Any] = {
    "keyframe_id": -1,
    **dict.fromkeys(("distance", "angle", "changed_fraction", "valid_fraction"), 0.0),
}


def message(kind: str, /, **fields: Any) -> Any:
    package, name = kind.split("/")
    return TYPES.types[f"{package}/msg/{name}"](**fields)


def header(stamp: int, frame_id: str = CAMERA_FRAME) -> Any:
    sec, nanosec = divmod(stamp, NANOSECONDS)
    time = message("builtin_interfaces/Time", sec=sec, nanosec=nanosec)
    return message("std_msgs/Header", stamp=time, frame_id=frame_id)


def quaternion(pose: Array) -> Any:
    x, y, z, w = Rotation.from_matrix(pose[:3, :3]).as_quat()
    return message("geometry_msgs/Quaternion", x=x, y=y, z=z, w=w)


def transform(stamp: int, parent: str, child: str, pose: Array) -> Any:
    offset = message("geometry_msgs/Vector3", x=pose[0, 3], y=pose[1, 3], z=pose[2, 3])
    link = message(
        "geometry_msgs/TransformStamped",
        header=header(stamp, parent),
        child_frame_id=child,
        transform=message("geometry_msgs/Transform", translation=offset, rotation=quaternion(pose)),
    )
    return message("tf2_msgs/TFMessage", transforms=[link])


def pose_stamped(stamp: int, pose: Array) -> Any:
    position = message("geometry_msgs/Point", x=pose[0, 3], y=pose[1, 3], z=pose[2, 3])
    plain = message("geometry_msgs/Pose", position=position, orientation=quaternion(pose))
    return message("geometry_msgs/PoseStamped", header=header(stamp, "map"), pose=plain)


def camera_info(stamp: int, camera: Camera) -> Any:
    whole = {"x_offset": 0, "y_offset": 0, "height": 0, "width": 0, "do_rectify": False}
    return message(
        "sensor_msgs/CameraInfo",
        header=header(stamp),
        height=camera.height,
        width=camera.width,
        distortion_model=camera.distortion_model or "plumb_bob",
        d=np.array(camera.distortion or (0,) * 5, float),
        k=camera.K.astype(float).ravel(),
        r=np.eye(3).ravel(),
        p=np.column_stack([camera.K, np.zeros(3)]).ravel(),
        binning_x=0,
        binning_y=0,
        roi=message("sensor_msgs/RegionOfInterest", **whole),
    )


def compressed(stamp: int, image_format: str, data: Array, frame_id: str = CAMERA_FRAME) -> Any:
    return message(
        "sensor_msgs/CompressedImage",
        header=header(stamp, frame_id),
        format=image_format,
        data=data,
    )


def raw_image(stamp: int, pixels: Array, frame_id: str = CAMERA_FRAME) -> Any:
    """A mask, or RGB."""
    layout = {
        "height": pixels.shape[0],
        "width": pixels.shape[1],
        "step": pixels[0].size,
        "encoding": "mono8" if pixels.ndim == 2 else "rgb8",
        "is_bigendian": 0,
    }
    data = pixels.ravel()
    return message("sensor_msgs/Image", header=header(stamp, frame_id), data=data, **layout)


def serialised(content: Any) -> bytes:
    return bytes(TYPES.serialize_cdr(content, content.__msgtype__))


class RouteBag:
    def __init__(self, path: Path, jpeg_quality: int = 92, *, compress: bool = False) -> None:
        self._writer = Writer(path, version=8, storage_plugin=StoragePlugin.MCAP)
        if compress:
            self._writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
        self._connections: dict[str, Any] = {}
        self._quality = jpeg_quality

    def __enter__(self) -> "RouteBag":
        self._writer.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()

    def add(self, frame: Frame, truth: Array | None = None, people: Array | None = None) -> None:
        """A frame with its TF and, if it has them, calibration, depth and true masks."""
        stamp = frame.stamp
        if "/tf_static" not in self._connections:
            self.write("/tf_static", stamp, transform(stamp, "base_link", CAMERA_FRAME, MOUNT))
        base = frame.pose @ np.linalg.inv(MOUNT)
        self.write("/tf", stamp, transform(stamp, "map", "base_link", base))
        if frame.camera is not None:
            self.write(CAMERA_INFO, stamp, camera_info(stamp, frame.camera))
        if frame.depth is not None:
            png = _png(np.rint(frame.depth * 1000).astype(np.uint16))
            data = np.concatenate([np.zeros(12, np.uint8), png])  # The header is unused for 16UC1.
            self.write(DEPTH, stamp, compressed(stamp, "16UC1; compressedDepth png", data))
        for topic, mask in ((TRUTH, truth), (PEOPLE, people)):
            if mask is not None:
                self.write(topic, stamp, compressed(stamp, "png", _png(mask)))
        bgr = cv2.cvtColor(frame.image, cv2.COLOR_RGB2BGR)
        jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, self._quality])[1]
        self.write(IMAGE, stamp, compressed(stamp, "rgb8; jpeg compressed bgr8", jpeg))

    def write(self, topic: str, time: int, content: Any) -> None:
        kind = content.__msgtype__
        if topic not in self._connections:
            profiles = [_LATCHED] if topic == "/tf_static" else []
            self._connections[topic] = self._writer.add_connection(
                topic, kind, typestore=TYPES, offered_qos_profiles=profiles
            )
        self._writer.write(self._connections[topic], time, serialised(content))


def _png(pixels: Array) -> Array:
    return cv2.imencode(".png", pixels, [cv2.IMWRITE_PNG_COMPRESSION, 9])[1]


def result_message(result: Result, frame_id: str, latency: float) -> Any:
    fields = _UNSET_RESULT | result.summary() | (vars(result.match) if result.match else {})
    fields["regions"] = [_own("Region", **region) for region in fields.get("regions", [])]
    fields["event_ids"] = np.array(result.in_view, np.uint64)
    return _own("Result", header=header(result.stamp, frame_id), latency=latency, **fields)


def result_from(answer: Any, masks: Sequence[Array]) -> Result:
    """`masks` are the change mask and the valid mask, or none."""
    match = Match(answer.keyframe_id, answer.distance, answer.angle)
    regions = tuple(
        Region(r.x, r.y, r.width, r.height, r.area, r.confidence) for r in answer.regions
    )
    return Result(
        read_stamp(answer),
        Status(answer.status),
        answer.detail,
        match if answer.keyframe_id >= 0 else None,
        Change(masks[0], masks[1], regions) if masks else None,
        in_view=tuple(answer.event_ids),
        reason=Reason(answer.reason) if answer.reason else None,
        notices=dict.fromkeys(map(Notice, answer.notices), ""),
    )


def event_message(event: Event, map_frame: str) -> Any:
    def geometry(kind: str, values: tuple[float, ...]) -> Any:
        return message(f"geometry_msgs/{kind}", **dict(zip("xyzw", values, strict=False)))

    def crop(data: bytes) -> Any:
        return compressed(event.stamp, "jpeg", np.frombuffer(data, np.uint8), map_frame)

    camera = {
        "position": geometry("Point", event.camera_position),
        "orientation": geometry("Quaternion", event.camera_orientation),
    }
    return _own(
        "Event",
        header=header(event.confirmed, map_frame),
        id=event.id,
        uid=event.uid,
        camera=event.camera,
        revision=event.revision,
        state=event.state.value,
        kind=event.kind.value,
        confidence=event.confidence,
        first_seen=header(event.first_seen).stamp,
        last_seen=header(event.last_seen).stamp,
        cleared=header(event.cleared or 0).stamp,
        position=geometry("Point", event.position),
        size=geometry("Vector3", event.size),
        located=event.located.value,
        image_stamp=header(event.stamp).stamp,
        keyframe_id=event.keyframe_id,
        camera_pose=message("geometry_msgs/Pose", **camera),
        region=_own("Region", **vars(event.region)),
        before=crop(event.before),
        after=crop(event.after),
    )


def _own(name: str, **fields: Any) -> Any:
    _register()
    return message(f"terdnet_ros/{name}", **fields)


@cache
def _register() -> None:
    for path in _DEFINITIONS.glob("*.msg"):
        TYPES.register(get_types_from_msg(path.read_text(), f"terdnet_ros/msg/{path.stem}"))


class OutputBag(RouteBag):
    def __init__(self, path: Path, camera_frame: str, map_frame: str) -> None:
        if path.exists():
            raise InputError(f"{path} exists. Remove it, or choose another --out-bag.")
        super().__init__(path, compress=True)
        self._camera_frame, self._map_frame, self._stamp = camera_frame, map_frame, 0

    def add_result(self, result: Result, latency: float) -> None:
        stamp, camera = result.stamp, self._camera_frame
        if change := result.change:
            self.write("/scd/change_mask", stamp, raw_image(stamp, change.mask, camera))
            self.write("/scd/valid_mask", stamp, raw_image(stamp, change.valid, camera))
        self.write("/scd/result", stamp, result_message(result, camera, latency))
        self._stamp = stamp
        self.add_events(result.raised, result.cleared)

    def add_events(self, raised: Sequence[Event], cleared: Sequence[Event]) -> None:
        for topic, events in (("events", raised), ("cleared_events", cleared)):
            for event in events:
                self.write(f"/scd/{topic}", self._stamp, event_message(event, self._map_frame))
