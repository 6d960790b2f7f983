"""A robot's side of the conversation with a running scd_node."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from rclpy.executors import Executor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image

from terdnet_ros.errors import TerdnetError
from terdnet_ros.inputs.messages import Message, read_stamp
from terdnet_ros.inputs.writing import serialised
from terdnet_ros.msg import Result
from terdnet_ros.ros.middleware import spin_until

MASKS = "change_mask", "valid_mask"
START_TIMEOUT = 1800.0  # Seconds. A first start downloads the encoder.
_FRAME_TIMEOUT = 300.0
_QUEUE = 100


class NodeClient:
    """Publishes messages as `inputs.writing` makes them, and keeps the answers in `heard`."""

    def __init__(self, node: Node, executor: Executor, namespace: str = "/scd") -> None:
        self.node, self.executor, self.namespace = node, executor, namespace
        self.heard: dict[str, list[Message]] = defaultdict(list)
        self.publishers: dict[str, Any] = {}
        self.listen(f"{namespace}/result", Result)
        for mask in MASKS:
            self.listen(f"{namespace}/{mask}", Image)

    def listen(self, topic: str, kind: type, *, latched: bool = False) -> None:
        self.node.create_subscription(kind, topic, self.heard[topic].append, _qos(latched))

    def connect(self, topics: Mapping[str, str], *, reliable: bool = True) -> None:
        """Advertise topics, given with their type names, and wait until the node listens."""
        for topic, kind in topics.items():
            qos = _qos(is_static := topic.endswith("_static"))
            if not (reliable or is_static):
                qos.reliability = ReliabilityPolicy.BEST_EFFORT
            self.publishers[topic] = self.node.create_publisher(type_named(kind), topic, qos)
        answers = self.node.resolve_topic_name(f"{self.namespace}/result")
        self.wait(lambda: self.node.count_publishers(answers), START_TIMEOUT)
        self.wait(
            lambda: all(p.get_subscription_count() for p in self.publishers.values()), START_TIMEOUT
        )

    def publish(self, topic: str, message: Message) -> None:
        """A message, or its bytes."""
        self.publishers[topic].publish(
            message if isinstance(message, bytes) else serialised(message)
        )

    def show(self, topic: str, image: Message, *after: tuple[str, Message]) -> Message:
        """Publish an image and what follows it. Gives its result, once its masks are there too."""
        results = self.heard[f"{self.namespace}/result"]
        count = len(results)
        for own in ((topic, image), *after):
            self.publish(*own)
        self.wait(lambda: len(results) > count)
        if results[-1].status == Result.COMPARED:
            self.wait(lambda: all(self.latest(mask, image) for mask in MASKS))
        return results[-1]

    def latest(self, output: str, image: Message) -> Message:
        """The newest message of that output if it belongs to this image, else None."""
        messages = self.heard[f"{self.namespace}/{output}"]
        return messages[-1] if messages and read_stamp(messages[-1]) == read_stamp(image) else None

    def wait(self, condition: Callable[[], object], timeout: float = _FRAME_TIMEOUT) -> None:
        if not spin_until(self.executor, condition, timeout):
            raise TerdnetError(f"The node in '{self.namespace}' does not answer.")


def type_named(name: str) -> Any:
    package, _, kind = name.split("/")
    return getattr(import_module(f"{package}.msg"), kind)


def _qos(latched: bool) -> QoSProfile:
    durability = DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE
    return QoSProfile(depth=_QUEUE, durability=durability)
