"""Results and events as this package's messages, for the node and for a bag alike."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.typesys import get_types_from_msg

from terdnet_ros.frames import Array, Change, Event, Match, Region, Result, Status
from terdnet_ros.sources.messages import stamp_of
from terdnet_ros.sources.route_bag import TYPES, compressed, header, message

_DEFINITIONS = Path(__file__).parent.parent / "definitions"
_UNSET_RESULT: dict[str, Any] = {
    "keyframe_id": -1,
    **dict.fromkeys(("distance", "angle", "changed_fraction", "valid_fraction"), 0.0),
}


def result_message(result: Result, frame_id: str, latency: float) -> Any:
    fields = _UNSET_RESULT | result.summary()
    fields["regions"] = [_own("Region", **region) for region in fields.get("regions", [])]
    fields["event_ids"] = np.array(result.in_view, np.uint64)
    return _own("Result", header=header(result.stamp, frame_id), latency=latency, **fields)


def result_from(answer: Any, masks: Sequence[Array]) -> Result:
    """`masks` are the change mask and the valid mask, or none."""
    match = Match(answer.keyframe_id, answer.distance, answer.angle)
    regions = tuple(
        Region(r.x, r.y, r.width, r.height, r.area, r.confidence) for r in answer.regions
    )
    return Result(
        stamp_of(answer),
        Status(answer.status),
        answer.detail,
        match if answer.keyframe_id >= 0 else None,
        Change(masks[0], masks[1], regions) if masks else None,
        in_view=tuple(answer.event_ids),
    )


def event_message(event: Event, map_frame: str) -> Any:
    def geometry(kind: str, values: tuple[float, ...]) -> Any:
        return message(f"geometry_msgs/{kind}", **dict(zip("xyzw", values, strict=False)))

    def crop(data: bytes) -> Any:
        return compressed(event.stamp, "jpeg", np.frombuffer(data, np.uint8), map_frame)

    camera = {
        "position": geometry("Point", event.camera_position),
        "orientation": geometry("Quaternion", event.camera_orientation),
    }
    return _own(
        "Event",
        header=header(event.confirmed, map_frame),
        id=event.id,
        state=event.state.value,
        kind=event.kind.value,
        confidence=event.confidence,
        first_seen=header(event.first_seen).stamp,
        last_seen=header(event.last_seen).stamp,
        cleared=header(event.cleared or 0).stamp,
        position=geometry("Point", event.position),
        size=geometry("Vector3", event.size),
        located=event.located.value,
        image_stamp=header(event.stamp).stamp,
        keyframe_id=event.keyframe_id,
        camera_pose=message("geometry_msgs/Pose", **camera),
        region=_own("Region", **vars(event.region)),
        before=crop(event.before),
        after=crop(event.after),
    )


def _own(name: str, **fields: Any) -> Any:
    _register()
    return message(f"terdnet_ros/{name}", **fields)


@cache
def _register() -> None:
    for path in _DEFINITIONS.glob("*.msg"):
        TYPES.register(get_types_from_msg(path.read_text(), f"terdnet_ros/msg/{path.stem}"))
