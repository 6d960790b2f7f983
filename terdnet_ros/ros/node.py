"""The scene change detection node: convert, call the patrol, publish."""

import time
from functools import partial

from rclpy.clock import Clock
from rclpy.node import Node

from terdnet_ros.config import Config
from terdnet_ros.frames import Frame, Status
from terdnet_ros.patrol import Patrol
from terdnet_ros.ros.diagnostics import Diagnostics
from terdnet_ros.ros.inputs import Inputs
from terdnet_ros.ros.outputs import Outputs
from terdnet_ros.ros.parameters import declare_config
from terdnet_ros.ros.worker import NewestWins
from terdnet_ros.sources.assembler import FrameAssembler
from terdnet_ros.sources.messages import Message

_INPUT_CHECK_PERIOD = 3.0
_REPEAT_WARNING_AFTER = 30.0


class ScdNode(Node):
    def __init__(self) -> None:
        super().__init__(
            "scd_node", namespace="scd", automatically_declare_parameters_from_overrides=True
        )
        self._problems: list[str] = []
        self._warned: dict[str | Status, float] = {}

    def start(self) -> None:
        """Load the model, open the map and begin to listen."""
        config = declare_config(self, Config)
        self._assembler = FrameAssembler(config)
        self._inputs = Inputs(self, config, self._assembler, self._take_up)
        self._patrol = Patrol(config)
        detector = self._patrol.detector
        self._outputs = Outputs(self)
        self._diagnostics = Diagnostics(self, detector.engine.description if detector else "none")
        self.worker = NewestWins()
        self.create_timer(1.0, self._report, clock=Clock())
        self.create_timer(_INPUT_CHECK_PERIOD, self._check_inputs, clock=Clock())
        self.get_logger().info(
            f"Ready in mode {config.mode}; {config.map_path} has {len(self._patrol.map)} keyframes"
        )

    def finish(self) -> None:
        """Complete the frames in hand, then raise whatever ended the worker."""
        self.worker.stop()
        self._patrol.close()
        self._report()
        if self.worker.error:
            raise self.worker.error

    def _take_up(self, image: Message, depth: Message | None = None) -> None:
        self.worker.submit(partial(self._process, image, depth, time.monotonic()))

    def _process(self, image: Message, depth: Message | None, arrival: float) -> None:
        self._assembler.wait_for_pose(image)
        frame = self._assembler.assemble(image, depth)
        result = self._patrol.process(frame) if isinstance(frame, Frame) else frame
        latency = time.monotonic() - arrival
        self._outputs.publish(image.header, result, latency)
        self._diagnostics.record(result, latency)
        if not result.status.is_success:
            self._warn(result.status, f"Frame not compared, {result.status.value}: {result.detail}")

    def _check_inputs(self) -> None:
        self._problems = self._inputs.problems()
        for problem in self._problems:
            self._warn(problem, problem)

    def _report(self) -> None:
        counters = {
            "received": self._inputs.image.received,
            "superseded": self.worker.superseded,
            "keyframes": len(self._patrol.map),
        }
        failure = repr(self.worker.error) if self.worker.error else ""
        self._diagnostics.publish(counters, self._problems, failure)

    def _warn(self, subject: str | Status, text: str) -> None:
        # rclpy throttles by line of code, which would let one kind of fault hide another.
        now = time.monotonic()
        if subject not in self._warned or now - self._warned[subject] > _REPEAT_WARNING_AFTER:
            self._warned[subject] = now
            self.get_logger().warning(text)
