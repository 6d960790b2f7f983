"""The real node in its own process, and a robot's side of the conversation, over DDS."""

import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image

from terdnet_ros.msg import Result
from terdnet_ros.ros.bag_player import type_named
from terdnet_ros.ros.middleware import profile_variable
from terdnet_ros.ros.waiting import spin_to
from terdnet_ros.sources.messages import stamp_of
from terdnet_ros.sources.route_bag import serialised

_ROOT = Path(__file__).parent.parent
PROFILE = _ROOT / "config" / "fastdds_large_images.xml"
_TIMEOUT = 120


def isolate_dds() -> None:
    """Keep this process and its children on this host, and away from the usual domain 0."""
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    os.environ["ROS_DOMAIN_ID"] = str(30 + os.getpid() % 70)
    os.environ[profile_variable()] = str(PROFILE)
    os.environ.pop("ROS_STATIC_PEERS", None)
    # Humble has no range of discovery, and the profile would undo its own setting.
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
        del os.environ[profile_variable()]


def node_command(executable: str = "scd_node", **parameters: object) -> list[str]:
    assignments = [
        part for name, value in parameters.items() for part in ("-p", f"{name}:={value}")
    ]
    return [sys.executable, str(_ROOT / "scripts" / executable), "--ros-args", *assignments]


class Rig:
    """Publishes what `route_bag` makes, and keeps all that the node publishes in `heard`."""

    def __init__(self, process: "subprocess.Popen[bytes]", context: Context) -> None:
        self.process = process
        self.node = rclpy.create_node("rig", context=context)
        self.heard: dict[str, list[Any]] = defaultdict(list)
        self._executor = SingleThreadedExecutor(context=context)
        self._executor.add_node(self.node)
        self._publishers: dict[str, Any] = {}
        self._clients: dict[str, Any] = {}
        self.last_sent = 0.0
        self.listen("/diagnostics", DiagnosticArray)
        self.listen("/scd/result", Result)
        self.listen("/scd/change_mask", Image)
        self.listen("/scd/valid_mask", Image)

    def listen(self, topic: str, kind: type, *, latched: bool = False) -> None:
        durability = DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE
        qos = QoSProfile(depth=100, durability=durability)
        self.node.create_subscription(kind, topic, self.heard[topic].append, qos)

    def connect(self, topics: dict[str, str], *, reliable: bool = True) -> None:
        """Advertise topics, given with their type names, and wait until the node listens."""
        for topic, type_name in topics.items():
            qos = QoSProfile(depth=10)
            if topic.endswith("/tf_static"):
                qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
            elif not reliable:
                qos.reliability = ReliabilityPolicy.BEST_EFFORT
            self._publishers[topic] = self.node.create_publisher(type_named(type_name), topic, qos)
        self.wait(lambda: all(p.get_subscription_count() for p in self._publishers.values()))
        # A report sent after that shows that the node runs and that discovery went both ways.
        self.diagnostics()

    def disconnect(self, topic: str) -> None:
        self.node.destroy_publisher(self._publishers.pop(topic))

    def publish(self, topic: str, message: Any) -> None:
        """A message, or its bytes."""
        content = message if isinstance(message, bytes) else serialised(message)
        self.last_sent = time.perf_counter()
        self._publishers[topic].publish(content)

    def show(self, topic: str, image: Any) -> Any:
        """Publish an image and return its result, once its masks have arrived too."""
        results = self.heard["/scd/result"]
        count = len(results)
        self.publish(topic, image)
        self.wait(lambda: len(results) > count)
        if results[-1].status == Result.COMPARED:
            self.wait(
                lambda: self.latest("change_mask", image) and self.latest("valid_mask", image)
            )
        return results[-1]

    def latest(self, output: str, image: Any) -> Any:
        """The newest message on /scd/OUTPUT if it belongs to this image, else None."""
        messages = self.heard[f"/scd/{output}"]
        return messages[-1] if messages and stamp_of(messages[-1]) == stamp_of(image) else None

    def call(self, service: str, kind: Any, **request: Any) -> Any:
        answer = self.ask(service, kind, **request)
        self.wait(answer.done)
        return answer.result()

    def ask(self, service: str, kind: Any, **request: Any) -> Any:
        """Gives the future of the answer."""
        if service not in self._clients:
            self._clients[service] = self.node.create_client(kind, service)
        self.wait(self._clients[service].service_is_ready)
        return self._clients[service].call_async(kind.Request(**request))

    def diagnostics(self) -> Any:
        """The node's next report."""
        reports = self.heard["/diagnostics"]
        count = len(reports)
        self.wait(lambda: len(reports) > count)
        return reports[-1].status[0]

    def wait(self, condition: Callable[[], object], timeout: float = _TIMEOUT) -> None:
        deadline = time.monotonic() + timeout
        while not condition():
            if self.process.poll() is not None:
                raise RuntimeError(f"The node exited with status {self.process.returncode}.")
            if time.monotonic() > deadline:
                raise TimeoutError("The node did not answer.")
            self._executor.spin_once(timeout_sec=0.05)

    def spin_to(self, moment: float) -> None:
        spin_to(self._executor, moment)

    def interrupt(self) -> int:
        """Press Ctrl-C, and return the exit status."""
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(_TIMEOUT)


@contextmanager
def running(command: Sequence[str], log: IO[bytes] | None = None) -> Iterator[Rig]:
    context = Context()
    context.init()
    # A background job inherits a deaf ear for Ctrl-C, which `ros2 launch` would keep.
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=log, preexec_fn=hear_ctrl_c) as process:
        rig = Rig(process, context)
        try:
            yield rig
        finally:
            try:
                rig.interrupt()
            finally:
                process.kill()
                rig.node.destroy_node()
                context.shutdown()
