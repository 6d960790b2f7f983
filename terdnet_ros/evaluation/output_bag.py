"""A replay's outputs as a ROS 2 bag, on the node's topics."""

from pathlib import Path

from terdnet_ros.errors import InputError
from terdnet_ros.frames import Result
from terdnet_ros.sources.output_messages import event_message, result_message
from terdnet_ros.sources.route_bag import RouteBag, raw_image


class OutputBag(RouteBag):
    def __init__(self, path: Path, camera_frame: str, map_frame: str) -> None:
        if path.exists():
            raise InputError(f"{path} exists. Remove it, or choose another --out-bag.")
        super().__init__(path, compress=True)
        self._camera_frame, self._map_frame = camera_frame, map_frame

    def add_result(self, result: Result, latency: float) -> None:
        stamp, camera = result.stamp, self._camera_frame
        if change := result.change:
            self.write("/scd/change_mask", stamp, raw_image(stamp, change.mask, camera))
            self.write("/scd/valid_mask", stamp, raw_image(stamp, change.valid, camera))
        self.write("/scd/result", stamp, result_message(result, camera, latency))
        for topic, events in (("events", result.raised), ("cleared_events", result.cleared)):
            for event in events:
                self.write(f"/scd/{topic}", stamp, event_message(event, self._map_frame))
