"""The services of a configured node."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.node import Node
from std_srvs.srv import Trigger

from terdnet_ros.config import Config, validated
from terdnet_ros.errors import InputError, TerdnetError
from terdnet_ros.frames import State
from terdnet_ros.mapping.store import KeyframeStore
from terdnet_ros.mapping.zones import Box, rectangle_mask
from terdnet_ros.ros.check import CheckService
from terdnet_ros.ros.confinement import check_paths
from terdnet_ros.ros.outputs import as_event
from terdnet_ros.ros.pipeline import Pipeline
from terdnet_ros.srv import Accept, Ignore, ListEvents, LoadMap, Prune
from terdnet_ros.upkeep import operations
from terdnet_ros.upkeep.description import describe


class Services:
    def __init__(self, node: Node, pipeline: Pipeline, on_switch: Callable[[Config], None]) -> None:
        self._node, self._pipeline, self._patrol = node, pipeline, pipeline.patrol
        self._on_switch, self._check = on_switch, CheckService(node, pipeline)
        actions: dict[str, tuple[type, Callable[[Any], str]]] = {
            "pause": (Trigger, lambda _: self._set_paused(True)),
            "resume": (Trigger, lambda _: self._set_paused(False)),
            "map_info": (Trigger, lambda _: describe(self._patrol.config)),
            "load_map": (LoadMap, self._load_map),
            "accept": (Accept, lambda request: self._edit(operations.accept, request.event_id)),
            "ignore": (Ignore, self._ignore),
            "prune": (Prune, self._prune),
            "undo": (Trigger, lambda _: self._edit(operations.undo)),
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

    def _edit(self, operation: Callable[..., str], *arguments: Any) -> str:
        with self._patrol.released():
            return operation(self._patrol.config, *arguments)

    def _ignore(self, request: Any) -> str:
        given = (request.rectangle, request.box, request.event_id, request.remove_zone)
        if sum(map(bool, given)) != 1:
            raise InputError("Set one of rectangle, box, event_id and remove_zone.")
        if request.event_id:
            return self._edit(operations.ignore_event, request.event_id)
        if request.remove_zone:
            return self._edit(operations.remove_zone, request.remove_zone)
        zone = Box.of(request.box) if request.box else rectangle_mask(request.rectangle)
        return self._edit(operations.ignore, zone)

    def _prune(self, request: Any) -> str:
        box = Box.of(request.box) if request.box else None
        conditions = (list(request.keyframe_ids), box, request.appearance or None)
        done = []
        if any(conditions) or not request.purge:
            done.append(self._edit(operations.prune, *conditions))
        if request.purge:
            done.append(self._edit(operations.purge))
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
