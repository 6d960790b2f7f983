"""Runs the misalignment test against two scd_nodes, one of which does not align."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from terdnet_ros.evaluation.robustness import (
    Trial,
    as_markdown,
    check_retention,
    run_scenario,
    subject_settings,
)
from terdnet_ros.evaluation.robustness_cases import Case, RobustnessConfig, load_cases
from terdnet_ros.frames import Array, Frame, Result, Status
from terdnet_ros.inputs import writing
from terdnet_ros.inputs.messages import decode_image
from terdnet_ros.inputs.writing import result_from
from terdnet_ros.ros.client import MASKS, NodeClient
from terdnet_ros.ros.images import image_message
from terdnet_ros.ros.parameters import Parameters

_INPUTS = {
    "camera_info": "sensor_msgs/msg/CameraInfo",
    "image": "sensor_msgs/msg/Image",
    "pose": "geometry_msgs/msg/PoseStamped",
}
# What the node needs to listen to a RemotePatrol. The topics are in its own namespace.
INPUT_SETTINGS = {
    "image_topic": "image",
    "pose_topic": "pose",
    "pose_frame": writing.CAMERA_FRAME,
    "pose_wait": 10.0,
}

NAMESPACE = "robustness"
_VIEWS = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)  # Discovery takes time.
_SUBJECTS = {True: "aligned", False: "unaligned"}


class RemotePatrol(NodeClient):
    """Used like a Patrol: a frame goes out, and its result comes back."""

    def wait_until_ready(self) -> None:
        self.connect({f"{self.namespace}/{topic}": kind for topic, kind in _INPUTS.items()})

    def process(self, frame: Frame) -> Result:
        info, images, poses = (f"{self.namespace}/{topic}" for topic in _INPUTS)
        if frame.camera is not None:
            self.publish(info, writing.camera_info(frame.stamp, frame.camera))
        image = writing.raw_image(frame.stamp, frame.image)
        # The node waits for the pose, so sending it last lets the calibration arrive in time.
        answer = self.show(images, image, (poses, writing.pose_stamped(frame.stamp, frame.pose)))
        masks = [self.latest(mask, image) for mask in MASKS if answer.status == Status.COMPARED]
        for messages in self.heard.values():
            messages.clear()
        return result_from(answer, [decode_image(mask)[..., 0].copy() for mask in masks])


def subject_nodes(config: RobustnessConfig, scratch: Path) -> dict[str, dict[str, Any]]:
    """The parameters of the two scd_nodes, by their namespaces below this node's."""
    return {
        name: subject_settings(config, scratch / name, aligned=aligned) | INPUT_SETTINGS
        for aligned, name in _SUBJECTS.items()
    }


class RobustnessNode(Node):
    def __init__(self) -> None:
        super().__init__(
            "robustness_node",
            namespace=NAMESPACE,
            automatically_declare_parameters_from_overrides=True,
        )
        self._views = [self.create_publisher(Image, topic, _VIEWS) for topic in ("t0", "t1")]

    def run(self) -> None:
        config = Parameters(self, RobustnessConfig).config
        cases = load_cases(config)
        executor = SingleThreadedExecutor()
        executor.add_node(self)
        patrols = {key: RemotePatrol(self, executor, name) for key, name in _SUBJECTS.items()}
        for patrol in patrols.values():
            patrol.wait_until_ready()
        subjects = {aligned: patrol.process for aligned, patrol in patrols.items()}
        trial = Trial(subjects, config.pixels, self._show)
        rows = run_scenario(config, self._announced(cases), trial)
        self.get_logger().info(f"Results in {config.out.resolve()}\n{as_markdown(rows)}")
        check_retention(rows, config.min_retention)

    def _announced(self, cases: Iterator[Case]) -> Iterator[Case]:
        for number, case in enumerate(cases, start=1):
            self.get_logger().info(f"Case {number}, of {case.set_name}")
            yield case

    def _show(self, *images: Array) -> None:
        header = Header(stamp=self.get_clock().now().to_msg(), frame_id="map")
        for publisher, image in zip(self._views, images, strict=True):
            publisher.publish(image_message(header, image))
