"""The node's subscriptions, and what to tell the user when they stay silent."""

from collections.abc import Callable
from functools import partial

from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.clock import Clock
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from tf2_msgs.msg import TFMessage

from terdnet_ros.config import InputConfig
from terdnet_ros.ros.depth_join import DepthJoin
from terdnet_ros.ros.subscription import MatchedSubscription
from terdnet_ros.sources.assembler import FrameAssembler
from terdnet_ros.sources.messages import DEPTH_SLOP, Message, camera_info_beside

_MATCHING_PERIOD = 0.1
_CHECKING_PERIOD = 3.0
_PATIENCE = 6.0
_POSE_QUEUE = 100
_IMAGE_QUEUE = 10  # What DDS drops from a full queue is never counted.
_IMAGES = (Image, CompressedImage)
_POSES = (Odometry, PoseStamped, PoseWithCovarianceStamped)
LOSS_CURE = (
    "Start the camera driver with FASTRTPS_DEFAULT_PROFILES_FILE set to this package's "
    "config/fastdds_large_images.xml."
)


class Inputs:
    """Poses and calibration go to the assembler; an image, with its depth, to `on_image`."""

    def __init__(
        self,
        node: Node,
        config: InputConfig,
        assembler: FrameAssembler,
        on_image: Callable[..., None],
    ) -> None:
        self._node = node
        subscribe = partial(MatchedSubscription, node)
        self._required: list[MatchedSubscription] = []
        take_image: Callable[[Message], None] = on_image
        self._join: DepthJoin | None = None
        if config.depth_topic:
            join = self._join = DepthJoin(on_image)
            take_image = join.add_colour
            self._required.append(
                subscribe(config.depth_topic, _IMAGES, join.add_depth, _IMAGE_QUEUE)
            )
        if config.pose_topic:
            self._required.append(
                subscribe(config.pose_topic, _POSES, assembler.add_pose, _POSE_QUEUE)
            )
        self.image = subscribe(config.image_topic, _IMAGES, take_image, _IMAGE_QUEUE)
        self._required.append(self.image)
        info_topic = config.camera_info_topic or camera_info_beside(self.image.topic)
        self._info = subscribe(info_topic, [CameraInfo], assembler.add_camera_info, 5)
        add_moving = partial(assembler.add_transforms, static=False)
        self._optional = [subscribe("/tf", [TFMessage], add_moving, _POSE_QUEUE), self._info]
        if config.covariance_topic:
            self._optional.append(
                subscribe(config.covariance_topic, _POSES, assembler.add_covariance, 1)
            )
        latched = QoSProfile(depth=_POSE_QUEUE, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        add_static = partial(assembler.add_transforms, static=True)
        self._static = node.create_subscription(TFMessage, "/tf_static", add_static, latched)
        # The system clock, because a simulated one stands still until a bag plays.
        self._timers = [
            node.create_timer(_MATCHING_PERIOD, self._match_publishers, clock=Clock()),
            node.create_timer(_CHECKING_PERIOD, self._check, clock=Clock()),
        ]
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
        """Images that were given up, or still wait, for want of their depth."""
        return self.image.received - self._join.joined if self._join else 0

    def close(self) -> None:
        for timer in self._timers:
            self._node.destroy_timer(timer)
        self._node.destroy_subscription(self._static)
        for subscription in (*self._optional, *self._required):
            subscription.close()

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
                    "of each other. Synchronise them in the camera's driver, or unset depth_topic."
                )
            self._joined = self._join.joined
        if new[self._info] >= 10 and new[self.image] < new[self._info] / 3:
            problems.append(
                f"Far fewer images arrive on {self.image.topic} than CameraInfo messages: DDS is "
                f"probably losing them. {LOSS_CURE}"
            )
        self._problems = problems

    def _match_publishers(self) -> None:
        # Images come last, so that the first one finds its pose and calibration.
        for subscription in (*self._optional, *self._required):
            subscription.match_publishers()

    def _silence(self, subscription: MatchedSubscription) -> str:
        if self._node.count_publishers(subscription.topic):
            return f"{subscription.topic} has a publisher, but no usable message has come lately."
        own = {publisher.topic_name for publisher in self._node.publishers}
        others = [
            name
            for name, types in self._node.get_topic_names_and_types()
            if name not in own
            and set(types) & set(subscription.types)
            and self._node.count_publishers(name)
        ]
        listed = ", ".join(others) or "none"
        return f"Nothing is arriving on {subscription.topic}. Topics of that kind: {listed}."
