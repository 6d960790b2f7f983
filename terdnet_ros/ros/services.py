"""The services of a configured node."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock
from rclpy.node import Node
from rclpy.task import Future
from std_srvs.srv import Trigger

from terdnet_ros.config import Config, validated
from terdnet_ros.editing import MapEditor
from terdnet_ros.errors import InputError, TerdnetError
from terdnet_ros.frames import Result, State
from terdnet_ros.inputs.messages import Message
from terdnet_ros.mapping.store import FILE_NAME, KeyframeStore
from terdnet_ros.mapping.zones import Box, rectangle_mask
from terdnet_ros.ros.outputs import as_event, as_result
from terdnet_ros.ros.pipeline import Pipeline
from terdnet_ros.srv import Accept, Check, Ignore, ListEvents, LoadMap, Prune

_LONGEST = 600.0
_RETRYING = 3.0  # Seconds. The first frames after a stop may be blurred, or lack a pose.
_PATIENCE = 20.0  # Seconds, for any result at all.
_POLLING = 0.05


def check_paths(asked: Config, current: Config) -> None:
    """A map may give way to one beside it, and its events stay in its folder."""
    folder, maps = _plain(asked.map_path), _plain(current.map_path).parent
    if asked.map_path != current.map_path:
        # A link followed by .. leads elsewhere than it reads.
        if folder.parent != maps or folder.resolve() != asked.map_path.resolve():
            raise InputError(
                f"A running node takes only maps in {maps}. Put a link to {folder} there."
            )
        if folder.exists() and any(folder.iterdir()) and not (folder / FILE_NAME).exists():
            raise InputError(f"{folder} holds other files than a map. Choose another name.")
    events = asked.events_path
    if events and events != current.events_path and events.resolve().parent != folder.resolve():
        raise InputError(f"A running node takes only an events_path in {folder}.")


def _plain(path: Path) -> Path:
    """Absolute, with its links kept: whoever made one has allowed where it leads."""
    return Path(os.path.abspath(path))  # noqa: PTH100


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
        self._pipeline.listeners[check] = time.monotonic()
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
            del self._pipeline.listeners[check]
            check.done.set_result(None)


class Services:
    def __init__(self, node: Node, pipeline: Pipeline, on_switch: Callable[[Config], None]) -> None:
        self._node, self._pipeline, self._patrol = node, pipeline, pipeline.patrol
        self._on_switch, self._check = on_switch, CheckService(node, pipeline)
        actions: dict[str, tuple[type, Callable[[Any], str]]] = {
            "pause": (Trigger, lambda _: self._set_paused(True)),
            "resume": (Trigger, lambda _: self._set_paused(False)),
            "map_info": (Trigger, self._describe),
            "load_map": (LoadMap, self._load_map),
            "accept": (Accept, lambda request: self._edit(MapEditor.accept, request.event_id)),
            "ignore": (Ignore, self._ignore),
            "prune": (Prune, self._prune),
            "undo": (Trigger, lambda _: self._edit(MapEditor.undo)),
        }
        self._services = [
            node.create_service(kind, name, partial(self._answer, action))
            for name, (kind, action) in actions.items()
        ]
        self._services.append(node.create_service(ListEvents, "list_events", self._list_events))

    def close(self) -> None:
        self._check.close()
        for service in self._services:
            self._node.destroy_service(service)

    def _answer(self, action: Callable[[Any], str], request: Any, response: Any) -> Any:
        try:
            with self._pipeline.busy:
                response.message, response.success = action(request), True
        except (TerdnetError, OSError, ValueError) as error:
            response.message = str(error)
        return response

    def _set_paused(self, is_paused: bool) -> str:
        self._pipeline.is_paused = is_paused
        return "Paused." if is_paused else "Running."

    def _describe(self, _: Any) -> str:
        patrol = self._patrol
        return MapEditor(patrol.map.store, patrol.events, patrol.config).describe()

    def _edit(self, operation: Callable[..., str], *arguments: Any) -> str:
        with self._patrol.editing() as editor:
            return operation(editor, *arguments)

    def _ignore(self, request: Any) -> str:
        given = (request.rectangle, request.box, request.event_id, request.remove_zone)
        if sum(map(bool, given)) != 1:
            raise InputError("Set one of rectangle, box, event_id and remove_zone.")
        if request.event_id:
            return self._edit(MapEditor.ignore_event, request.event_id)
        if request.remove_zone:
            return self._edit(MapEditor.remove_zone, request.remove_zone)
        zone = Box.from_numbers(request.box) if request.box else rectangle_mask(request.rectangle)
        return self._edit(MapEditor.ignore, zone)

    def _prune(self, request: Any) -> str:
        box = Box.from_numbers(request.box) if request.box else None
        conditions = (list(request.keyframe_ids), box, request.appearance or None)
        done = []
        if any(conditions) or not request.purge:
            done.append(self._edit(MapEditor.prune, *conditions))
        if request.purge:
            done.append(self._edit(MapEditor.purge))
        return " ".join(done)

    def _load_map(self, request: Any) -> str:
        old = self._patrol.config
        changes = {"mode": request.mode or old.mode, "appearance": request.appearance}
        if request.path:
            path = old.map_path.parent / validated(Config, {"map_path": request.path}).map_path
            if path != old.map_path:
                changes |= {"map_path": path, "events_path": ""}
        config = validated(Config, old.plain() | changes)
        check_paths(config, old)
        if not request.create:
            KeyframeStore(config.map_path).close()
        self._patrol.switch_to(config)
        self._on_switch(config)
        return f"Mode {config.mode}; {config.map_path} has {len(self._patrol.map)} keyframes."

    def _list_events(self, request: Any, response: Any) -> Any:
        with self._pipeline.busy:
            events = self._patrol.events.events(*(() if request.include_ended else (State.OPEN,)))
        response.events = [as_event(event, self._patrol.config.map_frame) for event in events]
        return response
