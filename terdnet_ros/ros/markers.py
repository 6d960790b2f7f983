"""Keyframes, coverage and events, for RViz and Foxglove."""

from collections.abc import Sequence
from typing import Any

from geometry_msgs.msg import Point, Vector3
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from terdnet_ros.frames import Event, Kind
from terdnet_ros.mapping.coverage import Coverage

_MOST_KEYFRAMES = 3000  # A larger map is thinned out.
_GREY, _BLUE, _WHITE = (0.6, 0.6, 0.6, 1.0), (0.12, 0.54, 0.75, 1.0), (1.0, 1.0, 1.0, 1.0)
_TINTS = {
    Kind.APPEARED: (0.91, 0.35, 0.05, 0.7),
    Kind.DISAPPEARED: (0.6, 0.3, 0.9, 0.7),
    Kind.CHANGED: (0.95, 0.8, 0.1, 0.7),
}


def draw_markers(header: Header, coverage: Coverage, events: Sequence[Event]) -> MarkerArray:
    def marker(
        group: str, number: int, shape: int, size: Sequence[float], colour: Sequence[float]
    ) -> Marker:
        tint = ColorRGBA(**dict(zip("rgba", colour, strict=True)))
        return Marker(
            header=header, ns=group, id=number, type=shape, scale=_xyz(Vector3, size), color=tint
        )

    markers = [Marker(header=header, action=Marker.DELETEALL)]
    known = coverage.poses()
    poses = [(i, known[i]) for i in list(known)[:: len(known) // _MOST_KEYFRAMES + 1]]
    checked = [(i, pose) for i, pose in poses if i in coverage.checked]
    for group, own, side, colour in (
        ("keyframes", poses, 0.06, _GREY),
        ("coverage", checked, 0.1, _BLUE),
    ):
        if own:
            markers.append(marker(group, 0, Marker.SPHERE_LIST, (side,) * 3, colour))
            markers[-1].points = [_xyz(Point, pose[:3, 3].tolist()) for _, pose in own]
    for event in events:
        box = marker("events", event.id, Marker.CUBE, event.size, _TINTS[event.kind])
        label = marker("labels", event.id, Marker.TEXT_VIEW_FACING, (0.2,) * 3, _WHITE)
        box.pose.position, label.pose.position = (_xyz(Point, event.position) for _ in range(2))
        label.pose.position.z += event.size[2] / 2 + 0.2
        label.text = f"{event.id}:{event.kind.value}"
        markers += [box, label]
    return MarkerArray(markers=markers)


def _xyz(kind: type, values: Sequence[float]) -> Any:
    return kind(**dict(zip("xyz", values, strict=True)))
