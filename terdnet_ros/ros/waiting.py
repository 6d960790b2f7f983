"""Serving callbacks while waiting for something."""

import time
from collections.abc import Callable

from rclpy.executors import Executor


def spin_until(executor: Executor, condition: Callable[[], object], seconds: float) -> bool:
    """Whether the condition came true in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        executor.spin_once(timeout_sec=0.05)
    return True


def spin_to(executor: Executor, moment: float) -> None:
    """By `time.monotonic`. It spins once even if that has passed."""
    executor.spin_once(timeout_sec=0)
    while (left := moment - time.monotonic()) > 0:
        executor.spin_once(timeout_sec=left)
