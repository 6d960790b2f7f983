"""Plays a bag to a live scd_node, and scores what that publishes."""

from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from sensor_msgs.msg import Image

from terdnet_ros import msg
from terdnet_ros.errors import TerdnetError
from terdnet_ros.evaluation.replay_settings import ReplayConfig
from terdnet_ros.evaluation.run_log import EVENT_STORE, RunLog
from terdnet_ros.evaluation.run_scores import RunScores, Step, in_rows
from terdnet_ros.events.store import EventStore
from terdnet_ros.frames import NANOSECONDS, Frame, Result
from terdnet_ros.image_files import read_rgb, write_image
from terdnet_ros.mapping.coverage import Coverage
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.mapping.trajectory import LONGEST_CORRECTION_GAP
from terdnet_ros.ros.bag_player import BagPlayer
from terdnet_ros.ros.parameters import Parameters
from terdnet_ros.ros.waiting import spin_until
from terdnet_ros.sources.bag import Bag
from terdnet_ros.sources.bag_frames import bag_frames, input_topics
from terdnet_ros.sources.bag_topics import with_topics_of
from terdnet_ros.sources.messages import Message, decode_image, stamp_of
from terdnet_ros.sources.output_messages import result_from
from terdnet_ros.sources.recording import truth_of

_START_TIMEOUT = 1800.0  # A first start downloads the encoder.
_LAST_FRAME_TIMEOUT = 15.0
_SETTLING = 1.0
_MASKS = ("change_mask", "valid_mask")
_QUEUE = 100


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
            config, self._spool = with_topics_of(bag, config), Path(spool)
            scores = RunScores(truth_of(bag, config.truth), config.objects)
            self._play(bag, config)
            self._score(bag, config, RunLog(config.out, config.of_patrol(), scores))

    def _play(self, bag: Bag, config: ReplayConfig) -> None:
        self.create_subscription(msg.Result, "result", self._keep_result, _QUEUE)
        for topic in _MASKS:
            self.create_subscription(Image, topic, partial(self._keep_mask, topic), _QUEUE)
        player = BagPlayer(self, self._spinner, bag, input_topics(config), config.static_topic)
        publishers = player.publishers.values()
        if not spin_until(
            self._spinner,
            lambda: all(p.get_subscription_count() for p in publishers),
            _START_TIMEOUT,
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
        final = max((stamp_of(image) for _, _, image in ending), default=None)
        spin_until(self._spinner, lambda: final in self._results, _LAST_FRAME_TIMEOUT)
        spin_until(self._spinner, lambda: False, _SETTLING)

    def _score(self, bag: Bag, config: ReplayConfig, log: RunLog) -> None:
        reading = config.model_copy(update={"mode": "detect"})
        with (
            closing(KeyframeMap(reading)) as keyframes,
            closing(EventStore(config.out / EVENT_STORE)) as events,
        ):
            coverage = Coverage(keyframes)
            for frame in bag_frames(bag, config, config.start, config.end or None):
                step = self._step(frame)
                log.add(step)
                if step.result and step.result.change and step.result.match:
                    coverage.add(step.result.match.keyframe_id)
            figures = log.finish(config.bag.resolve().name, events.events(), coverage)
        rows = [*((f"frames {s}", n) for s, n in figures["frames"].items()), *in_rows(figures)]
        lines = "\n".join(f"{name}: {value}" for name, value in rows)
        self.get_logger().info(f"Report: {config.out.resolve() / 'report.html'}\n{lines}")
        if not figures["frames"].get("compared"):
            raise TerdnetError("No frame was compared; frames.jsonl has the reasons.")

    def _step(self, frame: Frame | Result) -> Step:
        answer = self._results.get(frame.stamp)
        paths = [self._spool / f"{topic}_{frame.stamp}.png" for topic in _MASKS]
        masks = [read_rgb(path)[..., 0].copy() for path in paths if path.exists()]
        if answer is None or (answer.status == msg.Result.COMPARED and len(masks) < len(paths)):
            return Step(frame, None)
        return Step(frame, result_from(answer, masks), answer.latency)

    def _keep_result(self, result: Message) -> None:
        self._results[stamp_of(result)] = result

    def _keep_mask(self, topic: str, mask: Message) -> None:
        write_image(self._spool / f"{topic}_{stamp_of(mask)}.png", decode_image(mask)[..., 0])
