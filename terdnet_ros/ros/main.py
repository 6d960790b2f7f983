"""The entry points of the nodes."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from terdnet_ros.errors import TerdnetError, exiting_with_a_message

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _ToRosLog(logging.Handler):
    def __init__(self, logger: Any) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        # Two calls, because rclpy ties a severity to each line of code.
        if record.levelno >= logging.WARNING:
            self._logger.warning(record.getMessage())
        else:
            self._logger.info(record.getMessage())


def main() -> None:
    with _running("scd_node"):
        from rclpy.executors import SingleThreadedExecutor

        from terdnet_ros.ros.node import ScdNode

        node = ScdNode()
        _log_to(node)
        node.start()
        stops: list[int] = []
        _on_stop_signals(lambda number, _: stops.append(number))
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        try:
            while not stops and not node.failure:
                executor.spin_once(timeout_sec=0.1)
        finally:
            node.finish()
            node.destroy_node()


def robustness() -> None:
    with _running("robustness_node"):
        from terdnet_ros.ros.robustness_node import RobustnessNode

        _run_to_its_end(RobustnessNode())


def replay() -> None:
    with _running("replay_node"):
        from terdnet_ros.ros.replay_node import ReplayNode

        _run_to_its_end(ReplayNode())


def _run_to_its_end(node: Any) -> None:
    _log_to(node)
    try:
        node.run()
    except KeyboardInterrupt:
        raise TerdnetError("Interrupted; there is no result.") from None
    finally:
        node.destroy_node()


@contextmanager
def _running(name: str) -> Iterator[None]:
    # Until a node runs there is nothing to lose, so a signal may interrupt a long download.
    _on_stop_signals(signal.default_int_handler)
    try:
        import rclpy
        from rclpy.signals import SignalHandlerOptions
    except ImportError:
        sys.exit(f"{name}: ROS 2 was not found. Source it first, or run `make setup`.")
    # rclpy's own handler would shut the context down under the frame being published.
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:  # Such as a parameter file that it cannot parse.
        sys.exit(f"{name}: ROS could not start: {error}")
    try:
        with suppress(KeyboardInterrupt), exiting_with_a_message(name):
            yield
    finally:
        _on_stop_signals(signal.SIG_IGN)
        rclpy.shutdown()


def _log_to(node: Any) -> None:
    log = logging.getLogger("terdnet_ros")
    log.addHandler(_ToRosLog(node.get_logger()))
    log.setLevel(logging.INFO)


def _on_stop_signals(handler: Any) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, handler)
