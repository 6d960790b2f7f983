"""Pixels as an Image to publish: through cv_bridge where that works, and else as for a bag."""

import subprocess
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from std_msgs.msg import Header

from terdnet_ros.frames import NANOSECONDS, Array
from terdnet_ros.inputs.writing import raw_image, serialised

_TRIAL = """
import sys
sys.path[:] = sys.argv[1:]
import cv_bridge, numpy
for shape, encoding in (((2, 4), "mono8"), ((2, 4, 3), "rgb8")):
    pixels = numpy.ones(shape, numpy.uint8)
    assert bytes(cv_bridge.CvBridge().cv2_to_imgmsg(pixels, encoding).data) == pixels.tobytes()
"""


@cache
def bridge() -> Any:
    """None unless it works. Built for another NumPy, it can crash, so a child tries it first."""
    if not find_spec("cv_bridge"):
        return None
    trial = subprocess.run([sys.executable, "-c", _TRIAL, *sys.path], capture_output=True)
    return None if trial.returncode else import_module("cv_bridge").CvBridge()


def image_message(header: Header, pixels: Array) -> Any:
    """Of a mask, or of RGB. A publisher takes the message and its bytes alike."""
    if bridge() is None:
        stamp = header.stamp.sec * NANOSECONDS + header.stamp.nanosec
        return serialised(raw_image(stamp, pixels, header.frame_id))
    image = bridge().cv2_to_imgmsg(pixels, "mono8" if pixels.ndim == 2 else "rgb8")
    image.header = header
    return image
