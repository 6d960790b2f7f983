"""Publishing results, events and the state of the map."""

from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import Image, PointCloud2, PointField
from std_msgs.msg import Header
from visualization_msgs.msg import MarkerArray

from terdnet_ros import msg
from terdnet_ros.detection.overlay import draw_overlay
from terdnet_ros.frames import Array, Event, Result
from terdnet_ros.patrol import Patrol
from terdnet_ros.ros.images import bridge, image_message
from terdnet_ros.ros.markers import draw_markers
from terdnet_ros.sources.output_messages import event_message, result_message
from terdnet_ros.sources.route_bag import serialised

_QUEUE = 10
_LATCHED_EVENTS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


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
        for name in ("events", "cleared_events"):
            self._topics[name] = node.create_publisher(msg.Event, name, _LATCHED_EVENTS)

    def publish(self, header: Header, result: Result, latency: float, map_frame: str) -> None:
        if change := result.change:
            self._publish_image("change_mask", header, change.mask)
            self._publish_image("valid_mask", header, change.valid)
        for topic, events in (("events", result.raised), ("cleared_events", result.cleared)):
            for event in events:
                self._topics[topic].publish(as_event(event, map_frame))
        self._topics["result"].publish(as_result(header, result, latency))
        if change and result.after is not None and self._is_watched("overlay"):
            self._publish_image("overlay", header, draw_overlay(result.after, change))
        if result.before is not None and self._is_watched("keyframe"):
            self._publish_image("keyframe", header, result.before)

    def publish_state(self, patrol: Patrol) -> None:
        """Again and again, since a costmap forgets."""
        header = Header(stamp=self._clock.now().to_msg(), frame_id=patrol.config.map_frame)
        tracks = list(patrol.tracker.tracks.values())
        points = np.concatenate([np.empty((0, 3)), *(track.obstacle for track in tracks)])
        self._topics["change_points"].publish(_cloud(header, points))
        if self._is_watched("markers"):
            events = [track.event for track in tracks]
            self._topics["markers"].publish(draw_markers(header, patrol.coverage, events))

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


def _cloud(header: Header, points: Array) -> PointCloud2:
    fields = [
        PointField(name=name, offset=4 * index, datatype=PointField.FLOAT32, count=1)
        for index, name in enumerate("xyz")
    ]
    cloud = PointCloud2(header=header, height=1, width=len(points), fields=fields, is_dense=True)
    cloud.point_step, cloud.row_step = 12, 12 * len(points)
    cloud.data.frombytes(points.astype("<f4").tobytes())
    return cloud
