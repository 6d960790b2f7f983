"""A configured node's way from an image to its outputs: convert, call the patrol, publish."""

import logging
import time
from collections.abc import Callable
from functools import partial
from threading import Lock

from rclpy.node import Node

from terdnet_ros.config import Config
from terdnet_ros.errors import explained
from terdnet_ros.frames import NANOSECONDS, Frame, Result
from terdnet_ros.patrol import Patrol
from terdnet_ros.ros.diagnostics import Diagnostics
from terdnet_ros.ros.inputs import Inputs
from terdnet_ros.ros.outputs import Outputs
from terdnet_ros.ros.watchdog import Watchdog
from terdnet_ros.ros.worker import NewestWins
from terdnet_ros.sources.assembler import FrameAssembler
from terdnet_ros.sources.messages import Message, stamp_of
from terdnet_ros.upkeep.description import in_words

_LOG = logging.getLogger(__name__)
_REPEAT_WARNING_AFTER = 30.0
_JITTER = 0.98  # A camera at exactly the capped rate loses no frame.
Listener = Callable[[Message, Result, float], None]


class Pipeline:
    def __init__(
        self, node: Node, config: Config, outputs: Outputs, diagnostics: Diagnostics
    ) -> None:
        self._outputs, self._diagnostics = outputs, diagnostics
        self._assembler = FrameAssembler(config)
        self._inputs = Inputs(node, config, self._assembler, self._take_up)
        try:
            self.patrol = Patrol(config)
        except BaseException:
            self._inputs.close()
            raise
        self.busy = Lock()  # Held by whoever uses the patrol's map or its store of events.
        self.is_active, self.is_paused = False, config.paused
        # Each hears of the frames that arrive while it is listed, even in a pause.
        self.listeners: list[Listener] = []
        self.worker, self._watchdog = NewestWins(), Watchdog(config.frame_timeout)
        self._skipped, self._last_stamp = 0, 0
        self._warned: dict[str, float] = {}

    def close(self) -> None:
        self._inputs.close()
        self.worker.stop()
        self.patrol.close()

    def report(self) -> None:
        """Call once a second."""
        patrol, problems = self.patrol, self._inputs.problems
        for problem in problems:
            self._warn(problem, problem)
        state = "inactive" if not self.is_active else "paused" if self.is_paused else "running"
        values = {
            "device": patrol.detector.engine.description if patrol.detector else "none",
            "state": state,
            "received": self._inputs.image.received,
            "skipped": self._skipped,
            "superseded": self.worker.superseded,
            "without depth": self._inputs.without_depth,
            "keyframes": len(patrol.map),
            "open events": len(patrol.tracker.tracks),
        }
        if alarm := self._watchdog.alarm:
            self._warn("watchdog", alarm)
        error = self.worker.error
        self._diagnostics.publish(
            values, problems, explained(error) or repr(error) if error else alarm
        )
        if self.is_active:
            self._outputs.publish_state(patrol)

    def _take_up(self, image: Message, depth: Message | None = None) -> None:
        stamp, rate = stamp_of(image), self.patrol.config.max_rate
        is_early = rate and 0 < stamp - self._last_stamp < _JITTER * NANOSECONDS / rate
        if not self.is_active or (not self.listeners and (self.is_paused or is_early)):
            self._skipped += 1
            return
        self._last_stamp = stamp
        self.worker.submit(
            partial(self._process, image, depth, time.monotonic(), [*self.listeners])
        )

    def _process(
        self, image: Message, depth: Message | None, arrival: float, listeners: list[Listener]
    ) -> None:
        self._assembler.wait_for_pose(image)
        frame = self._assembler.assemble(image, depth)
        with self.busy, self._watchdog.watching():
            result = self.patrol.process(frame) if isinstance(frame, Frame) else frame
        latency = time.monotonic() - arrival
        self._outputs.publish(image.header, result, latency, self.patrol.config.map_frame)
        self._diagnostics.record(result, latency)
        for listener in listeners:
            listener(image.header, result, latency)
        for event in (*result.raised, *result.cleared):
            _LOG.info("%s %s", event.state.value.capitalize(), in_words(event))
        if result.problem:
            self._warn(result.status.value, f"Frame status {result.problem}")

    def _warn(self, subject: str, text: str) -> None:
        # rclpy throttles by line of code, which would let one kind of fault hide another.
        now = time.monotonic()
        if subject not in self._warned or now - self._warned[subject] > _REPEAT_WARNING_AFTER:
            self._warned[subject] = now
            _LOG.warning(text)
