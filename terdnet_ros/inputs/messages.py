"""Decoding ROS messages. Those of rclpy and of rosbags have the same fields, so both work."""

import re
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
from rosbags.image import ImageError, image_to_cvimage
from rosbags.image.image import convert_color, to_cvtype

from terdnet_ros.errors import InputError
from terdnet_ros.frames import NANOSECONDS, Array, Camera, check_size
from terdnet_ros.images import decode, decode_rgb, to_8_bits
from terdnet_ros.inputs.tf import Sample

Message = Any

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
TF_TYPE = "tf2_msgs/msg/TFMessage"
POSE_TYPES = (
    "nav_msgs/msg/Odometry",
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
)
DEPTH_SLOP = 0.02  # Seconds by which an image and its depth may differ.
VIDEO_CURE = (
    "video is not supported; convert it to images, as `ros2 run image_transport republish` does"
)

_METRES_PER_UNIT = {np.dtype(np.uint16): 0.001, np.dtype(np.float32): 1.0}
_PLAIN_ENCODINGS = {"8UC1": "mono8", "8UC3": "bgr8", "8UC4": "bgra8", "16UC1": "mono16"}
_DEPTH_HEADER_BYTES = 12
_VIDEO = re.compile(r"[hx]\.?26[456]|hevc|avc|vp[89]|av1|theora|ffmpeg|video", re.IGNORECASE)
_VIDEO_START_CODE = re.compile(rb"\0{2,3}\x01")
# Rows of chroma for each row of luma, and the conversion.
_SEMI_PLANAR = {
    "nv12": (0.5, cv2.COLOR_YUV2RGB_NV12),
    "nv21": (0.5, cv2.COLOR_YUV2RGB_NV21),
    "nv16": (1, cv2.COLOR_YUV2RGB_NV12),
    "nv24": (2, cv2.COLOR_YUV2RGB_NV12),
}


def read_stamp(message: Message) -> int:
    return int(message.header.stamp.sec) * NANOSECONDS + int(message.header.stamp.nanosec)


def read_frame_id(message: Message) -> str:
    return str(message.header.frame_id).lstrip("/")


def read_sample(message: Message, position: Message, rotation: Message) -> Sample:
    return Sample(
        read_stamp(message),
        (position.x, position.y, position.z),
        (rotation.x, rotation.y, rotation.z, rotation.w),
    )


def read_sigmas(message: Message) -> tuple[float, float]:
    """Metres and degrees of a pose's doubt. Planar robots fill the other axes with anything."""
    if not hasattr(message.pose, "covariance"):
        return 0, 0
    x, y, yaw = np.nan_to_num(np.take(message.pose.covariance, [0, 7, 35]), nan=np.inf).clip(0)
    return float(np.sqrt(max(x, y))), float(np.degrees(np.sqrt(yaw)))


def camera_info_beside(image_topic: str) -> str:
    """The topic of the calibration, by the convention of image_transport."""
    camera, slash, _ = image_topic.removesuffix("/compressed").rpartition("/")
    return f"{camera}{slash}camera_info"


def is_rectified(image_topic: str) -> bool:
    """By the convention of image_proc, whose CameraInfo still describes the raw image."""
    return "rect" in image_topic.replace("/", "_").split("_") or "rectified" in image_topic


def read_camera(info: Message, *, rectified: bool = False) -> Camera | None:
    """None for an uncalibrated camera."""
    K, p, roi = np.array(info.k, float).reshape(3, 3), info.p, info.roi
    model, distortion, size = info.distortion_model, info.d, (info.width, info.height)
    if rectified:
        K, model, distortion = np.array(p, float).reshape(3, 4)[:, :3] if p[0] else K, "", ()
    if roi.width and roi.height:  # The images are this part of the calibrated one.
        K[:2, 2] -= roi.x_offset, roi.y_offset
        size = roi.width, roi.height
    if not (np.isfinite([*K.ravel(), *distortion]).all() and min(*K.diagonal(), *size) > 0):
        return None
    return Camera(*size, K, model, tuple(map(float, distortion)))


def is_depth(image: Message) -> bool:
    kind = image.format if hasattr(image, "format") else image.encoding
    return kind.startswith(("16UC1", "32FC1")) or "compressedDepth" in kind


def is_video(kind: str) -> bool:
    """Of a message's type or format."""
    return bool(_VIDEO.search(kind))


def decode_image(image: Message) -> Array:
    """An Image or CompressedImage as uint8 RGB (H, W, 3)."""
    if hasattr(image, "format"):
        return _compressed_colour(image)
    if image.encoding.lower() in _SEMI_PLANAR:
        return _semi_planar(image)
    encoding = _PLAIN_ENCODINGS.get(image.encoding, image.encoding)
    pixels = to_8_bits(_raw_pixels(image))
    try:
        return np.ascontiguousarray(convert_color(pixels, encoding.replace("16", "8"), "rgb8"))
    except (ImageError, cv2.error) as error:
        raise InputError(f"encoding '{image.encoding}' cannot be converted to colour") from error


def decode_mask(mask: Message) -> Array:
    """bool: all but zero or, in a JPEG, the brighter half."""
    is_packed = hasattr(mask, "format")
    pixels = _compressed_colour(mask) if is_packed else _raw_pixels(mask)
    return (np.atleast_3d(pixels)[..., :3] > 127 * (is_packed and "jp" in mask.format)).any(axis=2)


def decode_depth(depth: Message) -> Array:
    """float32 metres, 0 where unknown."""
    pixels = _compressed_depth(depth) if hasattr(depth, "format") else _raw_pixels(depth)
    if pixels.ndim != 2 or pixels.dtype not in _METRES_PER_UNIT:
        raise InputError("depth must be 16UC1 millimetres or 32FC1 metres; JPEG destroys it")
    metres = pixels.astype(np.float32) * _METRES_PER_UNIT[pixels.dtype]
    return np.nan_to_num(metres, copy=False, posinf=0, neginf=0).clip(min=0)


def _compressed_colour(image: Message) -> Array:
    data = np.frombuffer(image.data, np.uint8)
    try:
        return decode_rgb(data)
    except InputError as error:
        if is_video(image.format) or _VIDEO_START_CODE.match(data[:4].tobytes()):
            raise InputError(f"the format is '{image.format}', and {VIDEO_CURE}") from error
        raise InputError(f"{error} (its format is '{image.format}')") from error


def _semi_planar(image: Message) -> Array:
    """A plane of luma, and then one of interleaved chroma, which `height` does not count."""
    share, conversion = _SEMI_PLANAR[image.encoding.lower()]
    data, width, height = np.frombuffer(image.data, np.uint8), image.width, image.height
    check_size(width, height)
    rows = int(height * (1 + share))
    # Some drivers count the chroma into the step.
    step = width if data.size == width * rows else image.step or width
    if not width * height or width % 2 or height % 2 or step < width or data.size < step * rows:
        raise InputError(
            f"{data.size} bytes with step {step} do not hold the luma and chroma of "
            f"{width}x{height} {image.encoding}"
        )
    # Hardware may pad the planes too, as from 1080 rows to 1088.
    padded_height, rest = divmod(data.size, step * (1 + share))
    start = step * (height if rest else int(padded_height))
    luma = data[: step * height].reshape(height, step)[:, :width]
    chroma = data[start : start + step * (rows - height)].reshape(height // 2, -1)
    if share == 2:  # Each pixel has chroma of its own.
        chroma = (
            chroma[:, : 2 * width].reshape(height // 2, -1, 4)[..., :2].reshape(height // 2, -1)
        )
    return cv2.cvtColor(np.vstack([luma, chroma[:, :width]]), conversion)


def _raw_pixels(image: Message) -> Array:
    try:
        bits, _, _, channels = to_cvtype(image.encoding)
    except ImageError as error:
        raise InputError(f"unknown encoding '{image.encoding}'") from error
    data, row = np.frombuffer(image.data, np.uint8), image.width * channels * bits // 8
    step = image.step or row
    if not row or not image.height:
        raise InputError(f"the image is {image.width}x{image.height}")
    check_size(image.width, image.height)
    if step < row or data.size < step * image.height:
        raise InputError(
            f"{data.size} bytes with step {step} are too few for "
            f"{image.width}x{image.height} {image.encoding}"
        )
    # rosbags ignores `step`, so the padding has to go first.
    rows = np.ascontiguousarray(data[: step * image.height].reshape(-1, step)[:, :row])
    fields = {
        name: getattr(image, name) for name in ("height", "width", "encoding", "is_bigendian")
    }
    unpadded: Message = SimpleNamespace(**fields, data=rows)
    return image_to_cvimage(unpadded)


def _compressed_depth(depth: Message) -> Array:
    data = np.frombuffer(depth.data, np.uint8)
    if "compressedDepth" not in depth.format:
        return decode(data, cv2.IMREAD_UNCHANGED)
    if "rvl" in depth.format:
        raise InputError("RVL depth is not supported; set the compressedDepth format to png")
    pixels = decode(data[_DEPTH_HEADER_BYTES:], cv2.IMREAD_UNCHANGED)
    if not depth.format.startswith("32FC1"):
        return pixels
    # Float depth travels as quantised inverse depth, with the two constants in the header.
    scale, offset = np.frombuffer(data[4:_DEPTH_HEADER_BYTES].tobytes(), "<f4")
    metres = np.zeros(pixels.shape, np.float32)
    return np.divide(scale, pixels - offset, out=metres, where=pixels > 0)
