"""Publishing results, events and the state of the map."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from geometry_msgs.msg import Point, Vector3
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message
from rclpy.time import Time
from sensor_msgs.msg import Image, PointCloud2, PointField
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from terdnet_ros import msg
from terdnet_ros.detection.overlay import draw_overlay
from terdnet_ros.events.coverage import Coverage
from terdnet_ros.events.points import Point as InspectionPoint
from terdnet_ros.frames import Array, Event, Kind, Located, Result
from terdnet_ros.geometry.poses import transformed
from terdnet_ros.inputs.writing import event_message, result_message, serialised
from terdnet_ros.patrol import Patrol
from terdnet_ros.ros.images import bridge, image_message

_MOST_KEYFRAMES = 3000  # A larger map is thinned out.
_GREY, _BLUE, _WHITE = (0.6, 0.6, 0.6, 1.0), (0.12, 0.54, 0.75, 1.0), (1.0, 1.0, 1.0, 1.0)
_TINTS = {
    Kind.APPEARED: (0.91, 0.35, 0.05, 0.7),
    Kind.DISAPPEARED: (0.6, 0.3, 0.9, 0.7),
    Kind.CHANGED: (0.95, 0.8, 0.1, 0.7),
}

_QUEUE = 10
_LATCHED_EVENTS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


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


class Outputs:
    def __init__(self, node: Node) -> None:
        self._clock = node.get_clock()
        bridge()  # Its trial need not delay the first mask.
        kinds = {
            "result": msg.Result,
            "change_points": PointCloud2,
            "markers": MarkerArray,
            **dict.fromkeys(("change_mask", "valid_mask", "overlay", "keyframe"), Image),
        }
        self._topics = {
            name: node.create_publisher(kind, name, _QUEUE) for name, kind in kinds.items()
        }
        for name in ("events", "cleared_events", "event_updates"):
            self._topics[name] = node.create_publisher(msg.Event, name, _LATCHED_EVENTS)

    def publish(self, header: Header, result: Result, latency: float, map_frame: str) -> None:
        if change := result.change:
            self._publish_image("change_mask", header, change.mask)
            self._publish_image("valid_mask", header, change.valid)
        self.publish_events(map_frame, events=result.raised, cleared_events=result.cleared)
        self._topics["result"].publish(as_result(header, result, latency))
        if change and result.after is not None and self._is_watched("overlay"):
            self._publish_image("overlay", header, draw_overlay(result.after, change))
        if result.before is not None and self._is_watched("keyframe"):
            self._publish_image("keyframe", header, result.before)

    def publish_events(self, map_frame: str, **by_topic: Sequence[Event]) -> None:
        for topic, events in by_topic.items():
            for event in events:
                self._topics[topic].publish(as_event(event, map_frame))

    def publish_state(self, patrol: Patrol) -> None:
        """Again and again, since a costmap forgets."""
        header = Header(stamp=self._clock.now().to_msg(), frame_id=patrol.config.map_frame)
        tracks = list(patrol.tracker.tracks.values())
        points = np.concatenate([np.empty((0, 3)), *(track.obstacle for track in tracks)])
        # A costmap is in the frame of the robot's own poses, even if the map's has moved from it.
        if patrol.localiser and patrol.localiser.moved_by:
            points = transformed(np.linalg.inv(patrol.localiser.correction), points)
        self._topics["change_points"].publish(_cloud(header, points))
        if self._is_watched("markers") and patrol.map.has_poses:
            events = [t.event for t in tracks if t.event.located is not Located.UNKNOWN]
            self._topics["markers"].publish(draw_markers(header, patrol.monitor.coverage, events))

    def _is_watched(self, topic: str) -> bool:
        return bool(self._topics[topic].get_subscription_count())

    def _publish_image(self, topic: str, header: Header, pixels: Array) -> None:
        self._topics[topic].publish(image_message(header, pixels))


def as_result(header: Header, result: Result, latency: float) -> Any:
    return deserialize_message(
        serialised(result_message(result, header.frame_id, latency)), msg.Result
    )


def as_event(event: Event, map_frame: str) -> Any:
    return deserialize_message(serialised(event_message(event, map_frame)), msg.Event)


def as_point(point: InspectionPoint) -> Any:
    times = {
        name: Time(nanoseconds=getattr(point, name)).to_msg()
        for name in ("recorded", "checked", "normal")
    }
    return msg.InspectionPoint(
        name=point.name,
        verdict=point.verdict.value,
        detail=point.detail,
        rectangle=[*map(float, point.rectangle)],
        **times,
    )


def _cloud(header: Header, points: Array) -> PointCloud2:
    fields = [
        PointField(name=name, offset=4 * index, datatype=PointField.FLOAT32, count=1)
        for index, name in enumerate("xyz")
    ]
    cloud = PointCloud2(header=header, height=1, width=len(points), fields=fields, is_dense=True)
    cloud.point_step, cloud.row_step = 12, 12 * len(points)
    cloud.data.frombytes(points.astype("<f4").tobytes())
    return cloud
