"""The entry point of scd_node."""

import logging
import signal
import sys
from contextlib import suppress
from typing import Any

from terdnet_ros.errors import TerdnetError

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
    # Until the node runs there is nothing to lose, so a signal may interrupt a long download.
    _on_stop_signals(signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            _run()
    except TerdnetError as error:
        sys.exit(f"scd_node: {error}")
    finally:
        _on_stop_signals(signal.SIG_IGN)


def _run() -> None:
    try:
        import rclpy
    except ImportError as error:
        raise TerdnetError("ROS 2 was not found. Source it first, or run `make setup`.") from error
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    from terdnet_ros.ros.node import ScdNode

    # rclpy's own handler would shut the context down under the frame being published.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = ScdNode()
        log = logging.getLogger("terdnet_ros")
        log.addHandler(_ToRosLog(node.get_logger()))
        log.setLevel(logging.INFO)
        node.start()
        stops: list[int] = []
        _on_stop_signals(lambda number, _: stops.append(number))
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        try:
            while not stops and not node.worker.error:
                executor.spin_once(timeout_sec=0.1)
        finally:
            node.finish()
            node.destroy_node()
    finally:
        rclpy.shutdown()


def _on_stop_signals(handler: Any) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, handler)
