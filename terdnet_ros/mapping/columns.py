"""Frames and images as a database holds them."""

import json
import zlib
from dataclasses import asdict

import cv2
import numpy as np

from terdnet_ros.frames import Array, Camera, Frame

_SEAL = b"CRC4"


def frame_columns(frame: Frame) -> tuple[int, bytes, str | None, bytes, bytes | None]:
    """Stamp, pose, camera, image and depth."""
    depth = camera = None
    if frame.depth is not None:
        depth = png(np.where(frame.depth < 65.535, np.rint(frame.depth * 1000), 0).astype("u2"))
    if frame.camera is not None:
        camera = json.dumps({**asdict(frame.camera), "K": frame.camera.K.tolist()})
    return (
        frame.stamp,
        frame.pose.astype("<f8").tobytes(),
        camera,
        _sealed(jpeg(frame.image)),
        depth,
    )


def frame_from(stamp: int, pose: bytes, camera: str, image: bytes, depth: bytes | None) -> Frame:
    metres = None if depth is None else pixels_from(depth).astype(np.float32) / 1000
    return Frame(stamp, pixels_from(image), poses_from(pose)[0], _camera_from(camera), metres)


def jpeg(image: Array, quality: int = 95) -> bytes:
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def png(plane: Array) -> bytes:
    return cv2.imencode(".png", plane)[1].tobytes()


def pixels_from(data: bytes) -> Array:
    """RGB, or one plane."""
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None or (data.startswith(b"\xff\xd8") and not _is_whole(data)):
        raise ValueError("its image is damaged")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if image.ndim == 3 else image


def poses_from(data: bytes) -> Array:
    return np.frombuffer(data, "<f8").reshape(-1, 4, 4)


def _sealed(image: bytes) -> bytes:
    """A JPEG with a flipped bit still decodes, and would show as change. Decoders skip the seal."""
    return image + _SEAL + zlib.crc32(image).to_bytes(4, "little")


def _is_whole(image: bytes) -> bool:
    return image == _sealed(image[:-8]) if image[-8:-4] == _SEAL else image.endswith(b"\xff\xd9")


def _camera_from(text: str | None) -> Camera | None:
    if text is None:
        return None
    fields = json.loads(text)
    K = np.array(fields["K"], float).reshape(3, 3)
    return Camera(**{**fields, "K": K, "distortion": tuple(fields["distortion"])})
