"""The node's health on /diagnostics."""

import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from statistics import median
from threading import Lock
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.duration import Duration
from rclpy.node import Node

from terdnet_ros.frames import Result, Status

_WINDOW = 5.0  # Seconds over which rates, latency and drops are judged.


class Diagnostics:
    """The worker thread calls `record`; the executor calls `publish`."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._lock = Lock()
        self._counts: Counter[Status] = Counter()
        self._recent: deque[tuple[float, float, str]] = deque()  # When, latency, why dropped.
        self._received: deque[tuple[float, int]] = deque([(time.monotonic(), 0)], int(_WINDOW) + 1)

    def record(self, result: Result, latency: float) -> None:
        with self._lock:
            self._counts[result.status] += 1
            problem = " ".join(filter(None, (result.problem, *result.notices.values())))
            self._recent.append((time.monotonic(), latency, problem))

    def publish(
        self, counters: Mapping[str, Any], problems: Sequence[str], failure: str = ""
    ) -> None:
        """Call once a second. `counters` must hold `received`."""
        now = time.monotonic()
        with self._lock:
            while self._recent and self._recent[0][0] < now - _WINDOW:
                self._recent.popleft()
            recent, counts = list(self._recent), self._counts.copy()
        self._received.append((now, counters["received"]))
        since, received_before = self._received[0]
        received = max(counters["received"] - received_before, 0)
        values = {
            "input rate (Hz)": f"{received / (now - since):.1f}",
            "result rate (Hz)": f"{len(recent) / _WINDOW:.1f}",
            "latency (ms)": f"{1000 * median(r[1] for r in recent):.0f}" if recent else "",
            **counters,
            **{status.value: counts[status] for status in Status},
        }
        warnings = [*problems, *[reason for _, _, reason in recent if reason][-1:]]
        level = DiagnosticStatus.WARN if warnings else DiagnosticStatus.OK
        status = DiagnosticStatus(
            level=DiagnosticStatus.ERROR if failure else level,
            name=self._node.get_fully_qualified_name(),
            message=failure or " ".join(warnings) or "OK",
            hardware_id=counters.get("device", ""),
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        report = DiagnosticArray(status=[status])
        report.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(report)
        if failure:  # The node may be about to exit.
            self._publisher.wait_for_all_acked(Duration(seconds=0.5))
