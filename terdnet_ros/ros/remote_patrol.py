"""A running scd_node, used like a Patrol: a frame goes out, and its result comes back."""

from collections.abc import Callable
from functools import partial

from geometry_msgs.msg import PoseStamped
from rclpy.executors import Executor
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image

from terdnet_ros import msg
from terdnet_ros.errors import TerdnetError
from terdnet_ros.frames import Frame, Result, Status
from terdnet_ros.ros.waiting import spin_until
from terdnet_ros.sources import route_bag
from terdnet_ros.sources.messages import Message, decode_image, stamp_of
from terdnet_ros.sources.output_messages import result_from

_START_TIMEOUT = 1800.0  # A first start downloads the encoder.
_FRAME_TIMEOUT = 300.0
_QUEUE = 10
# What the node needs to listen to a RemotePatrol. The topics are in its own namespace.
INPUT_SETTINGS = {
    "image_topic": "image",
    "pose_topic": "pose",
    "pose_frame": route_bag.CAMERA_FRAME,
    "pose_wait": 10.0,
}


class RemotePatrol:
    def __init__(self, node: Node, executor: Executor, namespace: str) -> None:
        self._executor, self._namespace = executor, namespace
        self._heard: dict[str, Message] = {}
        inputs = {"camera_info": CameraInfo, "image": Image, "pose": PoseStamped}
        self._publishers = {
            topic: node.create_publisher(kind, f"{namespace}/{topic}", _QUEUE)
            for topic, kind in inputs.items()
        }
        outputs = {"result": msg.Result, "change_mask": Image, "valid_mask": Image}
        self._subscriptions = [
            node.create_subscription(
                kind, f"{namespace}/{topic}", partial(self._heard.__setitem__, topic), _QUEUE
            )
            for topic, kind in outputs.items()
        ]
        self._node = node

    def wait_until_ready(self) -> None:
        self._wait(
            lambda: (
                all(p.get_subscription_count() for p in self._publishers.values())
                and all(self._node.count_publishers(s.topic_name) for s in self._subscriptions)
            ),
            _START_TIMEOUT,
        )

    def process(self, frame: Frame) -> Result:
        if frame.camera is not None:
            self._send("camera_info", route_bag.camera_info(frame.stamp, frame.camera))
        self._send("image", route_bag.raw_image(frame.stamp, frame.image))
        # The node waits for the pose, so sending it last lets the calibration arrive in time.
        self._send("pose", route_bag.pose_stamped(frame.stamp, frame.pose))
        result = self._answer("result", frame)
        topics = ("change_mask", "valid_mask") if result.status == Status.COMPARED else ()
        return result_from(
            result, [decode_image(self._answer(t, frame))[..., 0].copy() for t in topics]
        )

    def _send(self, topic: str, message: Message) -> None:
        self._publishers[topic].publish(route_bag.serialised(message))

    def _answer(self, topic: str, frame: Frame) -> Message:
        heard = self._heard
        self._wait(lambda: topic in heard and stamp_of(heard[topic]) == frame.stamp, _FRAME_TIMEOUT)
        return heard[topic]

    def _wait(self, condition: Callable[[], bool], seconds: float) -> None:
        if not spin_until(self._executor, condition, seconds):
            raise TerdnetError(f"The node in '{self._namespace}' does not answer.")
