"""The node's subscriptions, and what to tell the user when they stay silent."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.clock import Clock
from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription
from rclpy.utilities import get_rmw_implementation_identifier
from rclpy.validate_topic_name import validate_topic_name
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from tf2_msgs.msg import TFMessage

from terdnet_ros.config import InputConfig
from terdnet_ros.errors import InputError
from terdnet_ros.inputs.messages import (
    DEPTH_SLOP,
    TF_TYPE,
    VIDEO_CURE,
    Message,
    camera_info_beside,
    is_video,
    read_stamp,
)
from terdnet_ros.inputs.synchroniser import Arrival, Synchroniser
from terdnet_ros.ros.middleware import loss_cure

_QUEUE = 15

_MATCHING_PERIOD = 0.1
_RELEASING_PERIOD = 0.05
_CHECKING_PERIOD = 3.0
_PATIENCE = 6.0
_POSE_QUEUE = 100
_IMAGE_QUEUE = 10  # What DDS drops from a full queue is never counted.
_IMAGES = (Image, CompressedImage)
_POSES = (Odometry, PoseStamped, PoseWithCovarianceStamped)
LOSS = "Far fewer images arrive"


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


class DepthJoin:
    def __init__(self, on_pair: Callable[[Message, Message], None]) -> None:
        try:
            import message_filters  # Only here, so that a node without depth runs without it.
        except ImportError as error:
            raise InputError("depth_topic needs the ROS 2 package message_filters.") from error
        self._colour, depth = message_filters.SimpleFilter(), message_filters.SimpleFilter()
        self._filter = message_filters.ApproximateTimeSynchronizer(
            [self._colour, depth], _QUEUE, DEPTH_SLOP
        )
        self._filter.registerCallback(on_pair)
        self.add_depth, self._newest = depth.signalMessage, 0

    def add_colour(self, image: Message) -> None:
        stamp = read_stamp(image)
        if stamp < self._newest:
            # A full queue drops its lowest stamp, which after a rewind is always the new message.
            for queue in self._filter.queues:
                for stale in [queued for queued in queue if queued >= (stamp + self._newest) / 2]:
                    del queue[stale]
        self._newest = stamp
        self._colour.signalMessage(image)


class Inputs:
    """Every message goes to the synchroniser, and each image that it releases to `on_image`."""

    def __init__(
        self,
        node: Node,
        config: InputConfig,
        synchroniser: Synchroniser,
        on_image: Callable[[Arrival], None],
    ) -> None:
        self._node, self._synchroniser = node, synchroniser
        self._on_image = on_image

        def subscribe(
            topic: str, types: Sequence[type], add: Callable[[Message], None], queue: int
        ) -> MatchedSubscription:
            return MatchedSubscription(node, topic, types, partial(self._feed, add), queue)

        self._required: list[MatchedSubscription] = []
        self._last_image: Message = None
        self._join: DepthJoin | None = None
        self._depth: MatchedSubscription | None = None
        if config.depth_topic:
            join = self._join = DepthJoin(synchroniser.add_pair)
            self._depth = subscribe(config.depth_topic, _IMAGES, join.add_depth, _IMAGE_QUEUE)
            self._required.append(self._depth)
        if config.exclude_topic:
            self._required.append(
                subscribe(config.exclude_topic, _IMAGES, synchroniser.add_exclusion, _IMAGE_QUEUE)
            )
        if config.pose_topic and config.use_pose:
            self._required.append(
                subscribe(config.pose_topic, _POSES, synchroniser.add_pose, _POSE_QUEUE)
            )
        self.image = subscribe(config.image_topic, _IMAGES, self._take_image, _IMAGE_QUEUE)
        self._required.append(self.image)
        info_topic = config.camera_info_topic or camera_info_beside(self.image.topic)
        self._info = subscribe(info_topic, [CameraInfo], synchroniser.add_camera_info, 5)
        add_moving = partial(synchroniser.add_transforms, static=False)
        self._tf = subscribe(config.tf_topic, [TFMessage], add_moving, _POSE_QUEUE)
        self._optional = [self._tf, self._info]
        if config.covariance_topic:
            self._optional.append(
                subscribe(config.localiser_topic, _POSES, synchroniser.add_covariance, 1)
            )
        latched = QoSProfile(depth=_POSE_QUEUE, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        add_static = partial(synchroniser.add_transforms, static=True)
        self._static = node.create_subscription(TFMessage, config.static_topic, add_static, latched)
        # The system clock, because a simulated one stands still until a bag plays.
        self._timers = [
            node.create_timer(_MATCHING_PERIOD, self._match_publishers, clock=Clock()),
            node.create_timer(_RELEASING_PERIOD, self.release, clock=Clock()),
            node.create_timer(_CHECKING_PERIOD, self._check, clock=Clock()),
        ]
        self._problems: list[str] = []  # What was wrong at the last check.
        self._silent: dict[MatchedSubscription, str] = {}
        self._checked = dict.fromkeys((*self._required, self._info), 0)
        self._has_joined = False  # Since the last check.

    @property
    def problems(self) -> list[str]:
        still_silent = [text for s, text in self._silent.items() if s.received == self._checked[s]]
        return still_silent + self._problems

    def problems_so_far(self) -> list[str]:
        """Without patience for a topic that has never sent anything."""
        never = {s: self._silence(s) for s in self._required if not s.received}
        return [*never.values(), *self._problems]

    @property
    def without_depth(self) -> int:
        """Images that still wait for their depth, or gave way to a newer one that had it."""
        return self._synchroniser.overtaken + self._synchroniser.waiting if self._join else 0

    def release(self, now: float | None = None) -> None:
        for arrival in self._synchroniser.release(now or time.monotonic()):
            self._has_joined |= arrival.depth is not None
            self._on_image(arrival)

    def close(self) -> None:
        for timer in self._timers:
            self._node.destroy_timer(timer)
        self._node.destroy_subscription(self._static)
        for subscription in (*self._optional, *self._required):
            subscription.close()

    def _feed(self, add: Callable[[Message], None], message: Message) -> None:
        add(message)
        self.release()

    def _take_image(self, image: Message) -> None:
        self._last_image = image
        self._synchroniser.add_image(image, time.monotonic())
        if self._join:
            self._join.add_colour(image)

    def _check(self) -> None:
        new = {s: s.received - before for s, before in self._checked.items()}
        self._checked = {s: s.received for s in self._checked}
        # A publisher that is there may have only just started, or be slow.
        self._silent = {
            s: self._silence(s)
            for s in self._required
            if not new[s] and (s.silence > _PATIENCE or not self._node.count_publishers(s.topic))
        }
        problems = []
        if self._join:
            if not self._has_joined and min(new[s] for s in self._required) > 1:
                problems.append(
                    f"Images and depth arrive, but never stamped within {DEPTH_SLOP * 1000:.0f} ms "
                    "of each other, or too late for pose_wait. Frames are taken without depth. "
                    "Synchronise them in the camera's driver, or unset depth_topic."
                )
            self._has_joined = False
        if new[self._info] >= 10 and new[self.image] < new[self._info] / 3:
            problems.append(
                f"{LOSS} on {self.image.topic} than CameraInfo messages: DDS is probably losing "
                f"them. {loss_cure(get_rmw_implementation_identifier())}"
            )
        if self._last_image is not None and self._synchroniser.lacks_tf(self._last_image):
            twins = {topic.removesuffix("_static") for topic in self._published({TF_TYPE})}
            if others := ", ".join(sorted(twins - {self._tf.topic})):
                problems.append(f"{self._tf.topic} lacks the camera. Set tf_topic to: {others}.")
        self._problems = problems

    def _match_publishers(self) -> None:
        # Images come last, so that the first one finds its pose and calibration.
        for subscription in (*self._optional, *self._required):
            subscription.match_publishers()

    def _silence(self, subscription: MatchedSubscription) -> str:
        topic = subscription.topic
        sent = {info.topic_type for info in self._node.get_publishers_info_by_topic(topic)}
        if sent & set(subscription.types):
            text = f"{topic} has a publisher, but no usable message has come lately."
        else:
            text = f"Nothing is arriving on {topic}."
            for kind in sent:
                text = f"{topic} carries {kind}" + f", and {VIDEO_CURE}" * is_video(kind) + "."
            listed = ", ".join(self._published(set(subscription.types))) or "none"
            text += f" Topics of that kind: {listed}."
        return text + " Frames are taken without depth." * (subscription is self._depth)

    def _published(self, types: set[str]) -> list[str]:
        """By other nodes."""
        own = {publisher.topic_name for publisher in self._node.publishers}
        return [
            name
            for name, kinds in self._node.get_topic_names_and_types()
            if name not in own and types.intersection(kinds) and self._node.count_publishers(name)
        ]
