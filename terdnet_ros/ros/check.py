"""The service that looks on request: at a waypoint, or at a named inspection point."""

import time
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock
from rclpy.node import Node
from rclpy.task import Future

from terdnet_ros.errors import InputError, TerdnetError
from terdnet_ros.events.points import Point, Verdict, check_request
from terdnet_ros.frames import Frame, Reason, Result, Status
from terdnet_ros.inputs.messages import Message
from terdnet_ros.patrol import Patrol
from terdnet_ros.ros.outputs import as_event, as_result
from terdnet_ros.ros.pipeline import Pipeline
from terdnet_ros.srv import Check

_LONGEST = 600.0
_RETRYING = 3.0  # Seconds. The first frames after a stop may be blurred, or lack a pose.
_PATIENCE = 20.0  # Seconds, for any result at all.
_POLLING = 0.05


class _Check:
    def __init__(self, request: Any, patrol: Patrol) -> None:
        self.done, self.event_ids = Future(), set[int]()
        self.last: tuple[Message, Result, float] | None = None
        self.point: Point | None = None
        self._verdict = Verdict.NOT_SEEN  # Of that frame.
        self._request, self._patrol, self._began = request, patrol, time.monotonic()

    def __call__(
        self, header: Message, frame: Frame | Result, result: Result, latency: float
    ) -> None:
        self.event_ids |= {*result.in_view, *(event.id for event in result.raised)}
        if self._request.name and not self._is_settled:
            self._inspect(frame, result)
        if result.change or not (self.last and self.last[1].change):
            self.last = header, result, latency
            self._verdict = (
                self._patrol.monitor.verdict if isinstance(frame, Frame) else Verdict.NOT_SEEN
            )

    @property
    def is_over(self) -> bool:
        grace = _PATIENCE if not self.last else 0 if self._is_settled else _RETRYING
        return time.monotonic() - self._began >= max(self._request.duration, grace)

    @property
    def verdict(self) -> Verdict:
        if self._request.name:
            return self.point.verdict if self.point else Verdict.NOT_SEEN
        return Verdict.CHANGED if self.event_ids else self._verdict

    @property
    def _is_settled(self) -> bool:
        if self._request.name:
            return self.verdict is not Verdict.NOT_SEEN
        return self.last is not None and self.last[1].status.is_success

    def _inspect(self, frame: Frame | Result, result: Result) -> None:
        request, points, detector = self._request, self._patrol.points, self._patrol.detector
        if (
            isinstance(frame, Result)
            or result.status is Status.UNUSABLE_IMAGE
            or result.reason is Reason.FROZEN_IMAGE
        ):
            self.point = points.miss(request.name, result.stamp, result.detail)
        elif request.record or not points.find(request.name):
            self.point = points.record(request.name, frame, tuple(request.rectangle))
        elif detector:
            self.point = points.check(detector, request.name, frame, tuple(request.rectangle))
        else:
            self.point = points.miss(request.name, result.stamp, "mode map compares nothing")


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
        response.verdict, pipeline, patrol = (
            Verdict.NOT_SEEN.value,
            self._pipeline,
            self._pipeline.patrol,
        )
        try:
            if not (pipeline.is_active and 0 <= request.duration <= _LONGEST):
                raise InputError(f"The node must be active, and duration from 0 to {_LONGEST:.0f}.")
            if request.name or request.rectangle or request.record:
                check_request(request.name, tuple(request.rectangle))
                patrol.events.check_writable()
        except TerdnetError as error:
            response.message = str(error)
            return response
        self._checks.append(check := _Check(request, patrol))
        pipeline.listeners[check] = time.monotonic()
        await check.done
        with pipeline.busy:
            check.event_ids |= {event.id for event in pipeline.conclude()}
            if check.last is None:
                response.message = "No image has arrived."
                patrol.points.miss(
                    request.name, self._node.get_clock().now().nanoseconds, "no image arrived"
                )
                return response
        result, response.verdict = check.last[1], check.verdict.value
        response.result, response.success = as_result(*check.last), result.change is not None
        response.message = f"{result.status.value}: {result.detail}".removesuffix(": ")
        response.changed = bool(result.change and result.change.regions)
        if request.name:
            response.success = check.verdict in (Verdict.CHANGED, Verdict.UNCHANGED)
            response.changed = check.verdict is Verdict.CHANGED
            detail = check.point.detail if check.point else result.detail
            response.message = f"{response.verdict}: {detail}".removesuffix(": ")
        shown = filter(None, map(patrol.tracker.tracks.get, sorted(check.event_ids)))
        response.events = [as_event(track.event, patrol.config.map_frame) for track in shown]
        return response

    def _poll(self) -> None:
        for check in [check for check in self._checks if check.is_over]:
            self._checks.remove(check)
            del self._pipeline.listeners[check]
            check.done.set_result(None)
