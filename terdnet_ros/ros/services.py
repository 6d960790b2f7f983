"""The services of a configured node."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from rclpy.node import Node
from std_srvs.srv import Trigger

from terdnet_ros.config import Config, validated
from terdnet_ros.editing import MapEditor
from terdnet_ros.errors import InputError, TerdnetError
from terdnet_ros.frames import State
from terdnet_ros.mapping.store import FILE_NAME, KeyframeStore
from terdnet_ros.mapping.zones import Box, rectangle_mask
from terdnet_ros.ros.check import CheckService
from terdnet_ros.ros.outputs import as_event, as_point
from terdnet_ros.ros.pipeline import Pipeline
from terdnet_ros.srv import (
    Accept,
    Ignore,
    ListEvents,
    ListPoints,
    LoadMap,
    Prune,
    RemovePoint,
)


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
            "realign": (Trigger, lambda _: self._patrol.realign()),
            "remove_point": (RemovePoint, self._remove_point),
            "undo": (Trigger, lambda _: self._edit(MapEditor.undo)),
        }
        self._services = [
            node.create_service(kind, name, partial(self._answer, action))
            for name, (kind, action) in actions.items()
        ]
        self._services.append(node.create_service(ListEvents, "list_events", self._list_events))
        self._services.append(node.create_service(ListPoints, "list_points", self._list_points))

    def close(self) -> None:
        self._check.close()
        for service in self._services:
            self._node.destroy_service(service)

    def _answer(self, action: Callable[[Any], str], request: Any, response: Any) -> Any:
        try:
            with self._pipeline.busy:
                response.message, response.success = action(request), True
                self._pipeline.announce()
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

    def _remove_point(self, request: Any) -> str:
        self._patrol.points.remove(request.name)
        return f"Removed {request.name!r}."

    def _list_points(self, _: Any, response: Any) -> Any:
        with self._pipeline.busy:
            response.points = [as_point(point) for point in self._patrol.points.all()]
        return response

    def _list_events(self, request: Any, response: Any) -> Any:
        with self._pipeline.busy:
            store, states = self._patrol.events, () if request.include_ended else (State.OPEN,)
            events = (
                store.changed_since(request.after_revision)
                if request.after_revision
                else store.events(*states)
            )
        response.events = [as_event(event, self._patrol.config.map_frame) for event in events]
        return response
