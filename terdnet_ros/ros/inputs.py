"""The node's subscriptions, and what to tell the user when they stay silent."""

from collections.abc import Callable
from functools import partial

from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.clock import Clock
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.utilities import get_rmw_implementation_identifier
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from tf2_msgs.msg import TFMessage

from terdnet_ros.config import InputConfig
from terdnet_ros.ros.depth_join import DepthJoin
from terdnet_ros.ros.middleware import loss_cure
from terdnet_ros.ros.subscription import MatchedSubscription
from terdnet_ros.sources.assembler import FrameAssembler
from terdnet_ros.sources.messages import (
    DEPTH_SLOP,
    TF_TYPE,
    VIDEO_CURE,
    Message,
    camera_info_beside,
    is_video,
)

_MATCHING_PERIOD = 0.1
_CHECKING_PERIOD = 3.0
_PATIENCE = 6.0
_POSE_QUEUE = 100
_IMAGE_QUEUE = 10  # What DDS drops from a full queue is never counted.
_IMAGES = (Image, CompressedImage)
_POSES = (Odometry, PoseStamped, PoseWithCovarianceStamped)
LOSS = "Far fewer images arrive"


class Inputs:
    """Poses and calibration go to the assembler; an image, with its depth, to `on_image`."""

    def __init__(
        self,
        node: Node,
        config: InputConfig,
        assembler: FrameAssembler,
        on_image: Callable[..., None],
    ) -> None:
        self._node, self._assembler = node, assembler
        subscribe = partial(MatchedSubscription, node)
        self._required: list[MatchedSubscription] = []
        self._pass_on: Callable[[Message], None] = on_image
        self._last_image: Message = None
        self._join: DepthJoin | None = None
        self._depth: MatchedSubscription | None = None
        if config.depth_topic:
            join = self._join = DepthJoin(on_image, config.depth_wait)
            self._pass_on = join.add_colour
            self._depth = subscribe(config.depth_topic, _IMAGES, join.add_depth, _IMAGE_QUEUE)
            self._required.append(self._depth)
        if config.pose_topic:
            self._required.append(
                subscribe(config.pose_topic, _POSES, assembler.add_pose, _POSE_QUEUE)
            )
        self.image = subscribe(config.image_topic, _IMAGES, self._take_image, _IMAGE_QUEUE)
        self._required.append(self.image)
        info_topic = config.camera_info_topic or camera_info_beside(self.image.topic)
        self._info = subscribe(info_topic, [CameraInfo], assembler.add_camera_info, 5)
        add_moving = partial(assembler.add_transforms, static=False)
        self._tf = subscribe(config.tf_topic, [TFMessage], add_moving, _POSE_QUEUE)
        self._optional = [self._tf, self._info]
        if config.covariance_topic:
            self._optional.append(
                subscribe(config.localiser_topic, _POSES, assembler.add_covariance, 1)
            )
        latched = QoSProfile(depth=_POSE_QUEUE, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        add_static = partial(assembler.add_transforms, static=True)
        self._static = node.create_subscription(TFMessage, config.static_topic, add_static, latched)
        # The system clock, because a simulated one stands still until a bag plays.
        self._timers = [
            node.create_timer(_MATCHING_PERIOD, self._match_publishers, clock=Clock()),
            node.create_timer(_CHECKING_PERIOD, self._check, clock=Clock()),
        ]
        if self._join:
            self._timers.append(
                node.create_timer(_MATCHING_PERIOD, self._join.release_overdue, clock=Clock())
            )
        self._problems: list[str] = []  # What was wrong at the last check.
        self._silent: dict[MatchedSubscription, str] = {}
        self._checked = dict.fromkeys((*self._required, self._info), 0)
        self._joined = 0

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
        return self.image.received - self._join.joined - self._join.alone if self._join else 0

    def close(self) -> None:
        for timer in self._timers:
            self._node.destroy_timer(timer)
        self._node.destroy_subscription(self._static)
        for subscription in (*self._optional, *self._required):
            subscription.close()

    def _take_image(self, image: Message) -> None:
        self._last_image = image
        self._pass_on(image)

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
            if self._join.joined == self._joined and min(new[s] for s in self._required) > 1:
                problems.append(
                    f"Images and depth arrive, but never stamped within {DEPTH_SLOP * 1000:.0f} ms "
                    "of each other, or too late for pose_wait. Frames are taken without depth. "
                    "Synchronise them in the camera's driver, or unset depth_topic."
                )
            self._joined = self._join.joined
        if new[self._info] >= 10 and new[self.image] < new[self._info] / 3:
            problems.append(
                f"{LOSS} on {self.image.topic} than CameraInfo messages: DDS is probably losing "
                f"them. {loss_cure(get_rmw_implementation_identifier())}"
            )
        if self._last_image is not None and self._assembler.lacks_tf(self._last_image):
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
