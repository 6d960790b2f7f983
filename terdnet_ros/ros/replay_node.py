"""Plays a bag to a live scd_node, and scores what that publishes."""

import time
from collections.abc import Collection, Mapping
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from rclpy.executors import Executor, SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image

from terdnet_ros import msg
from terdnet_ros.errors import TerdnetError
from terdnet_ros.evaluation.run_log import EVENT_STORE, ReplayConfig, RunLog
from terdnet_ros.evaluation.run_scores import RunScores, Step, check_inputs, in_rows
from terdnet_ros.events.store import EventStore
from terdnet_ros.frames import NANOSECONDS, Frame, Result
from terdnet_ros.images import read_rgb, write_image
from terdnet_ros.inputs.bag import Bag
from terdnet_ros.inputs.bag_topics import resolve_topics
from terdnet_ros.inputs.messages import Message, decode_image, read_stamp
from terdnet_ros.inputs.recording import bag_frames, input_topics, open_truth
from terdnet_ros.inputs.tf import LONGEST_CORRECTION_GAP
from terdnet_ros.inputs.writing import result_from
from terdnet_ros.mapping.store import KeyframeStore
from terdnet_ros.ros.client import MASKS, START_TIMEOUT, type_named
from terdnet_ros.ros.middleware import spin_to, spin_until
from terdnet_ros.ros.parameters import Parameters
from terdnet_ros.ros.pipeline import QUIET_SECONDS

_QUEUE = 100
_LATCHED = QoSProfile(depth=_QUEUE, durability=DurabilityPolicy.TRANSIENT_LOCAL)

_LAST_FRAME_TIMEOUT = 15.0
_SETTLING = 1.0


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


class ReplayNode(Node):
    """It only listens while the bag plays, and scores afterwards, to leave the node its CPU."""

    def __init__(self) -> None:
        super().__init__(
            "replay_node", namespace="scd", automatically_declare_parameters_from_overrides=True
        )
        self._results: dict[int, Message] = {}
        self._spinner = SingleThreadedExecutor()
        self._spinner.add_node(self)

    def run(self) -> None:
        config = Parameters(self, ReplayConfig).config
        with Bag(config.bag) as bag, TemporaryDirectory(dir=config.out) as spool:
            config, self._spool = resolve_topics(bag, config), Path(spool)
            scores = RunScores(open_truth(bag, config.truth), config.objects)
            self._play(bag, config)
            self._score(bag, config, RunLog(config.out, config.patrol_config(), scores))

    def _play(self, bag: Bag, config: ReplayConfig) -> None:
        self.create_subscription(msg.Result, "result", self._keep_result, _QUEUE)
        for topic in MASKS:
            self.create_subscription(Image, topic, partial(self._keep_mask, topic), _QUEUE)
        player = BagPlayer(self, self._spinner, bag, input_topics(config), config.static_topic)
        publishers = player.publishers.values()
        if not spin_until(
            self._spinner,
            lambda: all(p.get_subscription_count() for p in publishers),
            START_TIMEOUT,
        ):
            raise TerdnetError("scd_node does not listen.")
        player.send_all(config.static_topic)
        player.send_all(config.camera_info_topic, 1)
        spin_until(self._spinner, lambda: False, _SETTLING)
        first, last = bag.span(config.start, config.end or None)
        margin = round(config.max_pose_gap * NANOSECONDS)
        spans = dict.fromkeys(input_topics(config), (first - margin, last + margin))
        spans[config.tf_topic] = first - max(margin, LONGEST_CORRECTION_GAP), last + margin
        player.play(spans | {config.image_topic: (first, last)}, config.rate)
        ending = bag.messages([config.image_topic], max(first, last - 10 * NANOSECONDS), last)
        final = max((read_stamp(image) for _, _, image in ending), default=None)
        spin_until(self._spinner, lambda: final in self._results, _LAST_FRAME_TIMEOUT)
        spin_until(self._spinner, lambda: False, _SETTLING + QUIET_SECONDS + 1)

    def _score(self, bag: Bag, config: ReplayConfig, log: RunLog) -> None:
        with (
            closing(KeyframeStore(config.map_path)) as keyframes,
            closing(EventStore(config.out / EVENT_STORE, keyframes)) as events,
        ):
            for frame in bag_frames(bag, config, config.start, config.end or None):
                log.add(self._step(frame))
            figures = log.finish(config.bag.resolve().name, keyframes, events)
        rows = [*((f"frames {s}", n) for s, n in figures["frames"].items()), *in_rows(figures)]
        lines = "\n".join(f"{name}: {value}" for name, value in rows)
        self.get_logger().info(f"Report: {config.out.resolve() / 'report.html'}\n{lines}")
        if not figures["frames"].get("compared"):
            raise TerdnetError("No frame was compared; frames.jsonl has the reasons.")
        check_inputs(figures)

    def _step(self, frame: Frame | Result) -> Step:
        answer = self._results.get(frame.stamp)
        paths = [self._spool / f"{topic}_{frame.stamp}.png" for topic in MASKS]
        masks = [read_rgb(path)[..., 0].copy() for path in paths if path.exists()]
        if answer is None or (answer.status == msg.Result.COMPARED and len(masks) < len(paths)):
            return Step(frame, None)
        return Step(frame, result_from(answer, masks), answer.latency)

    def _keep_result(self, result: Message) -> None:
        self._results[read_stamp(result)] = result

    def _keep_mask(self, topic: str, mask: Message) -> None:
        write_image(self._spool / f"{topic}_{read_stamp(mask)}.png", decode_image(mask)[..., 0])
