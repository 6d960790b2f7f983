"""The real node in its own process, for the demo, the trials and the tests."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor

from terdnet_ros.ros.client import NodeClient
from terdnet_ros.ros.middleware import profile_variable, spin_to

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


class Rig(NodeClient):
    """A client that has started its node, and can call its services."""

    def __init__(self, process: "subprocess.Popen[bytes]", context: Context) -> None:
        super().__init__(
            rclpy.create_node("rig", context=context), SingleThreadedExecutor(context=context)
        )
        self.process = process
        self.executor.add_node(self.node)
        self._clients: dict[str, Any] = {}
        self.listen("/diagnostics", DiagnosticArray)

    def connect(self, topics: Mapping[str, str], *, reliable: bool = True) -> None:
        super().connect(topics, reliable=reliable)
        # A report sent after that shows that the node runs and that discovery went both ways.
        self.diagnostics()

    def disconnect(self, topic: str) -> None:
        self.node.destroy_publisher(self.publishers.pop(topic))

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
        super().wait(lambda: condition() or self.process.poll() is not None, min(timeout, _TIMEOUT))
        if not condition():
            raise RuntimeError(f"The node exited with status {self.process.returncode}.")

    def spin_to(self, moment: float) -> None:
        spin_to(self.executor, moment)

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
