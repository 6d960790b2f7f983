"""Publishing a bag's messages at the pace at which they were recorded."""

import time
from collections.abc import Collection, Mapping
from importlib import import_module
from itertools import islice
from typing import Any

from rclpy.executors import Executor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time
from rosgraph_msgs.msg import Clock

from terdnet_ros.frames import NANOSECONDS
from terdnet_ros.ros.waiting import spin_to
from terdnet_ros.sources.bag import Bag

_QUEUE = 100
_LATCHED = QoSProfile(depth=_QUEUE, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class BagPlayer:
    def __init__(
        self, node: Node, executor: Executor, bag: Bag, topics: Collection[str], latched: str
    ) -> None:
        self._executor, self._bag = executor, bag
        self._clock = node.create_publisher(Clock, "/clock", 1)
        self.publishers = {
            topic: node.create_publisher(
                type_named(kind), topic, _LATCHED if topic == latched else _QUEUE
            )
            for topic, kind in bag.types.items()
            if topic in {*topics, latched}
        }

    def send_all(self, topic: str, most: int | None = None) -> None:
        """Now, whenever they were recorded."""
        for _, _, data in islice(self._bag.serialised([topic]), most):
            self.publishers[topic].publish(data)

    def play(self, spans: Mapping[str, tuple[int, int]], rate: float) -> None:
        """Each topic between its two times of recording."""
        first, last = (
            max(min(span[0] for span in spans.values()), self._bag.start),
            max(span[1] for span in spans.values()),
        )
        began = time.monotonic()
        for topic, recorded, data in self._bag.serialised(spans, first, last):
            if spans[topic][0] <= recorded < spans[topic][1]:
                spin_to(self._executor, began + (recorded - first) / NANOSECONDS / rate)
                self._clock.publish(Clock(clock=Time(nanoseconds=recorded).to_msg()))
                self.publishers[topic].publish(data)


def type_named(name: str) -> Any:
    package, _, kind = name.split("/")
    return getattr(import_module(f"{package}.msg"), kind)
