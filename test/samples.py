"""Images, poses and messages for the tests."""

from ctypes.util import find_library
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from terdnet_ros.evaluation.metrics import Counts, score
from terdnet_ros.frames import NANOSECONDS, Camera, Frame
from terdnet_ros.geometry.poses import pose_matrix
from terdnet_ros.inputs.bag import Bag
from terdnet_ros.inputs.messages import decode_image
from terdnet_ros.inputs.tf import Sample
from terdnet_ros.inputs.writing import IMAGE, header, message, pose_stamped
from terdnet_ros.simulation.fields import carton_face

ROOT = Path(__file__).parent.parent
DEMO_BAG = ROOT / "demo" / "two_laps"
CAMERA = Camera(640, 480, np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]]))

renders = pytest.mark.skipif(
    not (find_library("OSMesa") and find_spec("mujoco")), reason="needs OSMesa and MuJoCo"
)
poses = st.builds(
    lambda position, turn: pose_matrix(np.array(position), Rotation.from_rotvec(turn)),
    st.tuples(*[st.floats(-2, 2)] * 3),
    st.tuples(*[st.floats(-3, 3)] * 3),
)


@cache
def _demo_images():
    with Bag(DEMO_BAG) as bag:
        return [image for _, _, image in bag.messages([IMAGE])]


def room(index=4):
    """A view of the demo's storeroom, 640x480."""
    return cv2.resize(decode_image(_demo_images()[index]), (640, 480))


def noise(seed=0, size=(64, 48)):
    return np.random.default_rng(seed).integers(256, size=(size[1], size[0], 3), dtype=np.uint8)


def with_carton(image, x=250, y=260, side=150):
    """A copy of the image with a carton in it, and the carton's mask."""
    image, mask = image.copy(), np.zeros(image.shape[:2], np.uint8)
    face = carton_face(np.random.default_rng(0), (60, 110, 200))
    image[y : y + side, x : x + side] = cv2.resize(face, (side, side))
    mask[y : y + side, x : x + side] = 255
    return image, mask


def as_uyvy(image):
    """The OpenCV that comes with ROS reads this layout, but cannot write it."""
    rows, columns = image.shape[:2]
    planes = cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420)
    u, v = planes[rows:].reshape(2, rows // 2, columns // 2).repeat(2, axis=1)
    return np.dstack([np.dstack([u, v]).reshape(rows, columns), planes[:rows]])


def as_semi_planar(image, encoding):
    """The rows of nv12, nv21, nv16 or nv24."""
    rows, columns = image.shape[:2]
    planes = cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420)
    chroma = np.dstack(planes[rows:].reshape(2, rows // 2, -1)[:: -1 if encoding == "nv21" else 1])
    if encoding in ("nv16", "nv24"):
        chroma = chroma.repeat(2, axis=0).repeat(1 + (encoding == "nv24"), axis=1)
    return np.vstack([planes[:rows], chroma.reshape(-1, columns)])


def as_thermal(image, kelvins=10):
    """mono16 in hundredths of a kelvin, near room temperature."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return (29000 + grey * (kelvins / 2.55)).astype(np.uint16)


def f1(mask, truth):
    return score([Counts.from_masks(mask, mask, truth)]).f1


def pose(x=0.0, yaw=0.0):
    """`yaw` turns an optical frame to the side, in degrees."""
    return pose_matrix(np.array([x, 0.0, 0.0]), Rotation.from_euler("y", yaw, degrees=True))


def at(seconds):
    return round(seconds * NANOSECONDS)


def sample(seconds, matrix):
    rotation = Rotation.from_matrix(matrix[:3, :3]).as_quat()
    return Sample(at(seconds), tuple(matrix[:3, 3]), tuple(rotation))


def frame(x=0.0, yaw=0.0, image=None, seconds=1):
    return Frame(at(seconds), noise() if image is None else image, pose(x, yaw))


def raw_image(pixels, encoding="rgb8", seconds=1, padding=0, **overrides):
    rows = np.ascontiguousarray(pixels).view(np.uint8).reshape(len(pixels), -1)
    rows = np.pad(rows, ((0, 0), (0, padding)))
    fields = {
        "header": header(at(seconds)),
        "height": pixels.shape[0],
        "width": pixels.shape[1],
        "encoding": encoding,
        "is_bigendian": int(pixels.dtype.byteorder == ">"),
        "step": rows.shape[1],
        "data": rows.ravel(),
    }
    return message("sensor_msgs/Image", **fields | overrides)


def pose_message(kind, seconds, matrix, parent="map", child="base_link"):
    """`kind` is Odometry, PoseStamped or PoseWithCovarianceStamped."""
    plain = pose_stamped(0, matrix).pose
    uncertain = message("geometry_msgs/PoseWithCovariance", pose=plain, covariance=np.zeros(36))
    stamp = header(at(seconds), parent)
    if kind != "Odometry":
        content = plain if kind == "PoseStamped" else uncertain
        return message(f"geometry_msgs/{kind}", header=stamp, pose=content)
    still = message("geometry_msgs/Vector3", x=0.0, y=0.0, z=0.0)
    twist = message("geometry_msgs/Twist", linear=still, angular=still)
    twist = message("geometry_msgs/TwistWithCovariance", twist=twist, covariance=np.zeros(36))
    return message(
        "nav_msgs/Odometry", header=stamp, child_frame_id=child, pose=uncertain, twist=twist
    )
