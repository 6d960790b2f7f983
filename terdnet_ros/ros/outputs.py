"""Publishing a result."""

from cv_bridge import CvBridge
from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from terdnet_ros import msg
from terdnet_ros.detection.overlay import draw_overlay
from terdnet_ros.frames import Array, Result

_QUEUE = 10


class Outputs:
    def __init__(self, node: Node) -> None:
        self._bridge = CvBridge()
        self._result = node.create_publisher(msg.Result, "result", _QUEUE)
        self._images = {
            topic: node.create_publisher(Image, topic, _QUEUE)
            for topic in ("change_mask", "valid_mask", "overlay", "keyframe")
        }

    def publish(self, header: Header, result: Result, latency: float) -> None:
        if change := result.change:
            self._publish_image("change_mask", header, change.mask)
            self._publish_image("valid_mask", header, change.valid)
        self._result.publish(_result_message(header, result, latency))
        if change and result.after is not None and self._is_watched("overlay"):
            self._publish_image("overlay", header, draw_overlay(result.after, change))
        if result.before is not None and self._is_watched("keyframe"):
            self._publish_image("keyframe", header, result.before)

    def _is_watched(self, topic: str) -> bool:
        return bool(self._images[topic].get_subscription_count())

    def _publish_image(self, topic: str, header: Header, pixels: Array) -> None:
        image = self._bridge.cv2_to_imgmsg(pixels, "mono8" if pixels.ndim == 2 else "rgb8")
        image.header = header
        self._images[topic].publish(image)


def _result_message(header: Header, result: Result, latency: float) -> msg.Result:
    fields = result.summary()
    regions = [msg.Region(**region) for region in fields.pop("regions", [])]
    return msg.Result(header=header, regions=regions, latency=latency, **fields)
