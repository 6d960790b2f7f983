"""The service that looks now, as a robot would ask at a waypoint."""

import time
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock
from rclpy.node import Node
from rclpy.task import Future

from terdnet_ros.frames import Result
from terdnet_ros.ros.outputs import as_event, as_result
from terdnet_ros.ros.pipeline import Pipeline
from terdnet_ros.sources.messages import Message
from terdnet_ros.srv import Check

_LONGEST = 600.0
_RETRYING = 3.0  # Seconds. The first frames after a stop may be blurred, or lack a pose.
_PATIENCE = 20.0  # Seconds, for any result at all.
_POLLING = 0.05


class _Check:
    def __init__(self, duration: float) -> None:
        self.done, self.event_ids = Future(), set[int]()
        self.last: tuple[Message, Result, float] | None = None
        self._duration, self._began = duration, time.monotonic()

    def __call__(self, header: Message, result: Result, latency: float) -> None:
        self.event_ids |= {*result.in_view, *(event.id for event in result.raised)}
        if result.change or not (self.last and self.last[1].change):
            self.last = header, result, latency

    @property
    def is_over(self) -> bool:
        grace = _PATIENCE if not self.last else 0 if self.last[1].status.is_success else _RETRYING
        return time.monotonic() - self._began >= max(self._duration, grace)


class CheckService:
    """It waits as a coroutine, so that the executor goes on delivering images."""

    def __init__(self, node: Node, pipeline: Pipeline) -> None:
        self._node, self._pipeline = node, pipeline
        self._service = node.create_service(
            Check, "check", self._answer, callback_group=ReentrantCallbackGroup()
        )
        self._timer = node.create_timer(_POLLING, self._poll, clock=Clock())
        self._checks: list[_Check] = []

    def close(self) -> None:
        self._node.destroy_timer(self._timer)
        self._node.destroy_service(self._service)

    async def _answer(self, request: Any, response: Any) -> Any:
        if not (self._pipeline.is_active and 0 <= request.duration <= _LONGEST):
            response.message = f"The node must be active, and duration from 0 to {_LONGEST:.0f}."
            return response
        check, patrol = _Check(request.duration), self._pipeline.patrol
        self._checks.append(check)
        self._pipeline.listeners.append(check)
        await check.done
        if check.last is None:
            response.message = "No image has arrived."
            return response
        result = check.last[1]
        response.result, response.success = as_result(*check.last), result.change is not None
        response.message = f"{result.status.value}: {result.detail}".removesuffix(": ")
        response.changed = bool(result.change and result.change.regions)
        shown = filter(None, map(patrol.tracker.tracks.get, sorted(check.event_ids)))
        response.events = [as_event(track.event, patrol.config.map_frame) for track in shown]
        return response

    def _poll(self) -> None:
        for check in [check for check in self._checks if check.is_over]:
            self._checks.remove(check)
            self._pipeline.listeners.remove(check)
            check.done.set_result(None)
