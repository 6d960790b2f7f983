"""What differs between ROS 2's middlewares, and waiting on an executor."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from rclpy.executors import Executor

_FAST_DDS_2, _FAST_DDS_3 = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
_RELIABLE = "Make the camera's QoS reliable, or use its compressed topic."


def profile_variable() -> str:
    """Kilted renamed it. Jazzy's wheels name no distribution."""
    is_old = (os.environ.get("ROS_DISTRO") or "jazzy") in ("humble", "iron", "jazzy")
    return _FAST_DDS_2 if is_old else _FAST_DDS_3


def has_own_transports() -> bool:
    """Whether the user has set Fast DDS up in a way that this package's profile would undo."""
    variables = (_FAST_DDS_2, _FAST_DDS_3, "FASTDDS_BUILTIN_TRANSPORTS")
    files = ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml")
    return (
        any(map(os.environ.get, variables))
        or any(Path(name).exists() for name in files)
        or os.environ.get("ROS_LOCALHOST_ONLY") == "1"
    )


def loss_cure(rmw: str) -> str:
    """For a best-effort camera's images, under the middleware of this name."""
    if "cyclone" in rmw:
        return f"{_RELIABLE} Or raise net.core.rmem_max, and Cyclone's SocketReceiveBufferSize."
    if "fastrtps" not in rmw or os.environ.get("FASTDDS_BUILTIN_TRANSPORTS"):
        return _RELIABLE
    return (
        f"Start the camera driver with {profile_variable()} set to this package's "
        "config/fastdds_large_images.xml."
    )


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
