"""A subscription that takes its message type and QoS from whoever publishes."""

import time
from collections.abc import Callable, Sequence

from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription
from rclpy.validate_topic_name import validate_topic_name

from terdnet_ros.errors import InputError
from terdnet_ros.sources.messages import Message


class MatchedSubscription:
    """No fixed choice is safe: a reliable subscriber never hears a best-effort camera, and a
    best-effort one loses most large images from a reliable camera."""

    def __init__(
        self,
        node: Node,
        topic: str,
        types: Sequence[type],
        callback: Callable[[Message], None],
        depth: int,
    ) -> None:
        self._node, self._callback, self._depth = node, callback, depth
        try:
            validate_topic_name(topic)
        except InvalidTopicNameException as error:
            raise InputError(str(error)) from error
        self.topic: str = node.resolve_topic_name(topic)
        self.types = {f"{t.__module__.partition('.')[0]}/msg/{t.__name__}": t for t in types}
        self.received, self._heard = 0, time.monotonic()
        self._subscription: Subscription | None = None
        self._terms: tuple[type | None, bool, bool] = None, False, False  # Type, reliable, latched.

    @property
    def is_reliable(self) -> bool:
        return self._terms[1]

    @property
    def silence(self) -> float:
        """Seconds since the last message, or since subscribing."""
        return time.monotonic() - self._heard

    def match_publishers(self) -> None:
        """Call this often; it subscribes anew only when the publishers' terms have changed."""
        publishers = self._node.get_publishers_info_by_topic(self.topic)
        publishers = [publisher for publisher in publishers if publisher.topic_type in self.types]
        if not publishers:
            return
        offers = [publisher.qos_profile for publisher in publishers]
        reliable = all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in offers)
        latched = all(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in offers)
        kind = self.types[publishers[0].topic_type]
        if (kind, reliable, latched) == self._terms:
            return
        self._terms, self._heard = (kind, reliable, latched), time.monotonic()
        self.close()
        qos = QoSProfile(
            depth=self._depth,
            reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
        )
        self._subscription = self._node.create_subscription(kind, self.topic, self._receive, qos)
        self._node.get_logger().info(
            f"Listening to {self.topic} ({kind.__name__}, {qos.reliability.name.lower()})"
        )

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)

    def _receive(self, message: Message) -> None:
        self.received, self._heard = self.received + 1, time.monotonic()
        self._callback(message)
