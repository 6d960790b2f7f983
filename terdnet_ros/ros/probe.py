"""Listening to a robot as the node would, to say what is wrong with its topics, QoS or TF."""

import math
import time
from collections import deque
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from itertools import chain

import rclpy
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.logging_severity import LoggingSeverity
from rclpy.utilities import get_rmw_implementation_identifier

from terdnet_ros.config import Config
from terdnet_ros.detection.quality import check_usable
from terdnet_ros.doctor import Finding
from terdnet_ros.errors import InputError, UnusableImageError
from terdnet_ros.frames import NANOSECONDS, Frame, Result, StampWatch, Status, image_size
from terdnet_ros.geometry.poses import is_within
from terdnet_ros.inputs.messages import Message, read_frame_id, read_stamp
from terdnet_ros.inputs.synchroniser import Arrival, Synchroniser
from terdnet_ros.patrol import check_frame
from terdnet_ros.pose_check import TUNING as POSES
from terdnet_ros.pose_check import PoseCheck
from terdnet_ros.ros.images import bridge
from terdnet_ros.ros.inputs import LOSS, Inputs
from terdnet_ros.ros.middleware import loss_cure, spin_until

_JUDGED = 30  # The last images. The very last may still lack their poses.
_SHORTEST = 4.0  # Seconds. A slow second publisher of a transform takes that long to show.
_CHECKING_PERIOD = NANOSECONDS // 5
_UPWARDS = 0.9  # The cosine between a camera's line of sight and the map's z axis.


def check_ros() -> Iterator[Finding]:
    if find_spec("cv_bridge") and bridge() is None:
        cure = "It needs the NumPy and OpenCV that came with ROS: install with tools/install.py."
        yield Finding("ROS", "warning", f"cv_bridge is broken, and the node does without. {cure}")
    try:
        import_module("terdnet_ros.msg")
    except ImportError:
        cure = "Run `colcon build`, and source install/setup.bash."
        yield Finding("ROS", "FAILED", f"This package's messages are missing. {cure}")
    else:
        yield Finding("ROS", "ok", f"Messages go by {get_rmw_implementation_identifier()}.")


def check_robot(config: Config, seconds: float) -> Iterator[Finding]:
    context, synchroniser = Context(), Synchroniser(config)
    context.init(args=[])
    node = rclpy.create_node("doctor", namespace="scd", context=context)
    node.get_logger().set_level(LoggingSeverity.WARN)
    heard: deque[tuple[Message, ...]] = deque(maxlen=_JUDGED)
    earliest, poses = time.monotonic() + _SHORTEST, PoseCheck()
    checked: list[Frame] = []  # The first and the latest.

    def hear(arrival: Arrival) -> None:
        heard.append((arrival.image, arrival.depth))
        is_due = (
            not checked or abs(read_stamp(arrival.image) - checked[-1].stamp) >= _CHECKING_PERIOD
        )
        if config.use_pose and is_due and synchroniser.has_pose(arrival.image):
            frame = synchroniser.assemble(arrival.image, arrival.depth)
            if isinstance(frame, Frame) and not check_frame(frame):
                poses.add(frame)
                checked[1:] = [frame]

    def is_moving() -> bool:
        return bool(checked) and not is_within(checked[0].pose, checked[-1].pose, *POSES.step[:2])

    def has_heard_enough() -> bool:
        """A best-effort camera's losses show only over several seconds."""
        if len(heard) < _JUDGED or not inputs.image.is_reliable or time.monotonic() < earliest:
            return False
        if is_moving() and poses.steps < POSES.offset_steps:
            return False
        return synchroniser.has_pose(heard[_JUDGED // 2][0])

    try:
        inputs = Inputs(node, config, synchroniser, hear)
        executor = SingleThreadedExecutor(context=context)
        executor.add_node(node)
        spin_until(executor, has_heard_enough, seconds)
        inputs.release(math.inf)
        problems = inputs.problems_so_far()
    except InputError as error:
        problems = [str(error)]
    finally:
        node.destroy_node()
        context.shutdown()
    for problem in problems:
        yield Finding("QoS" if problem.startswith(LOSS) else "topics", "FAILED", problem)
    if not heard:
        yield Finding("TF", "skipped", "It is checked at the stamps of images.")
        return
    yield Finding("topics", "ok", f"{inputs.image.received} images on {inputs.image.topic}.")
    if inputs.image.is_reliable:
        yield Finding("QoS", "ok", "The camera is reliable, and the node matches that.")
    elif not any(problem.startswith(LOSS) for problem in problems):
        cure = loss_cure(get_rmw_implementation_identifier())
        yield Finding("QoS", "ok", f"The camera is best effort. If images go missing: {cure}")
    watch = StampWatch()
    for image, *_ in heard:
        watch.add(read_stamp(image))
    if stalled := watch.fault:
        yield Finding("images", "warning", f"No event can follow: {stalled}.")
    camera = read_frame_id(heard[-1][0])
    frames = (synchroniser.assemble(*messages) for messages in reversed(heard))
    newest = next(frames)
    best = next((f for f in chain([newest], frames) if isinstance(f, Frame)), newest)
    yield from _about(best, camera, config)
    for words in poses.notices.values():
        yield Finding("poses", "warning", words)
    if poses.fault:
        yield Finding("poses", "FAILED", f"No event can follow: {poses.fault[1]}.")
    elif checked and not poses.notices:
        has_moved = is_moving() and poses.steps >= POSES.judged_steps
        cure = "Drive a few metres, with a turn, to have them checked against the images."
        yield (
            Finding("poses", "ok", "They move as the images do.")
            if has_moved
            else Finding("poses", "skipped", cure)
        )
    if isinstance(best, Frame) and config.use_pose:
        for text in synchroniser.tree.contradictions(camera, config.map_frame):
            yield Finding("TF", "warning", f"Conflict: {text}. Unless you mean that, stop one.")


def _about(frame: Frame | Result, camera: str, config: Config) -> Iterator[Finding]:
    if isinstance(frame, Result):
        if frame.status is Status.NO_POSE:
            cure = "Start localisation, check map_frame, and see that all stamps share one clock."
            yield Finding("TF", "FAILED", f"No pose: {frame.detail}. {cure}")
        else:
            yield Finding("images", "FAILED", f"{frame.detail}. Check the driver's output format.")
        return
    try:
        check_usable(frame.image)
    except UnusableImageError as error:
        yield Finding("images", "FAILED", f"Unusable: {error}. Check the lens and the exposure.")
    else:
        yield Finding("images", "ok", "{}x{}.".format(*image_size(frame.image)))
    if not config.use_pose:
        return
    if frame.camera is None:
        cure = "Calibrate the camera, or set camera_info_topic."
        yield Finding("images", "warning", f"A moving camera needs CameraInfo for events. {cure}")
    if config.depth_topic and frame.depth is None:
        yield Finding(
            "images", "warning", "Depth must be registered, 16UC1 or 32FC1, and not JPEG."
        )
    if frame.pose[2, 2] > _UPWARDS:
        cure = "Unless it does, give the images the frame_id of the camera's optical frame."
        yield Finding("TF", "warning", f"By '{camera}', the camera looks straight up. {cure}")
    else:
        yield Finding("TF", "ok", f"'{camera}' has a pose in '{config.map_frame}'.")
