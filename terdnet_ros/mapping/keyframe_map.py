"""Which places are on record, and which keyframe a pose should be compared with."""

import logging
import math

import numpy as np

from terdnet_ros.config import Config
from terdnet_ros.errors import MapError
from terdnet_ros.frames import Array, Frame, Match
from terdnet_ros.mapping.pose_index import PoseIndex
from terdnet_ros.mapping.store import KeyframeStore

_LOG = logging.getLogger(__name__)
# The camera has left a keyframe once it is this many times the matching limits away. The margin
# keeps a wobble at the limit from counting as a second visit.
_LEAVING = 1.5
_LONGEST_STRIDE = 4.0  # Metres. A longer gap between two keyframes is a break in the route.


def holds_for_one_run(map_frame: str) -> bool:
    """Odometry starts from zero wherever the robot is switched on."""
    return "odom" in map_frame.rpartition("/")[2]


class KeyframeMap:
    def __init__(self, config: Config) -> None:
        self._config = config
        writing = config.mode != "detect"
        self.store = KeyframeStore(
            config.map_path, write_in_frame=config.map_frame if writing else None
        )
        try:
            ids, poses = self.store.poses()
            self._check_fit(len(ids), writing)
        except MapError:
            self.store.close()
            raise
        self._index = PoseIndex(ids, poses, config.keyframe_distance, config.keyframe_angle)
        self._poses = dict(zip(ids, poses, strict=True))
        strides = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1)
        self._furthest = strides[strides <= _LONGEST_STRIDE].max(initial=config.max_distance)
        self._this_visit: set[int] = set()

    def __len__(self) -> int:
        return len(self._poses)

    def close(self) -> None:
        self.store.close()

    def move_to(self, pose: Array) -> list[Match]:
        """Follow the camera, and give the keyframes in reach from earlier visits, nearest first."""
        angle = self._config.max_angle
        around = self._index.near(pose, _LEAVING * self._furthest, min(_LEAVING * angle, 180))
        reach = {match.keyframe_id: self._reach(match.keyframe_id) for match in around}
        self._this_visit &= {
            m.keyframe_id for m in around if m.distance <= _LEAVING * reach[m.keyframe_id]
        }
        earlier = (match for match in around if match.keyframe_id not in self._this_visit)
        return [m for m in earlier if m.distance <= reach[m.keyframe_id] and m.angle <= angle]

    def pose_of(self, keyframe_id: int) -> Array:
        return self._poses[keyframe_id]

    def covering(self, pose: Array) -> Match | None:
        """A keyframe so near that another is not needed."""
        near = self._index.near(pose, self._config.keyframe_distance, self._config.keyframe_angle)
        return near[0] if near else None

    def add(self, frame: Frame) -> Match:
        keyframe_id = self.store.add(frame)
        self._index.add(keyframe_id, frame.pose)
        self._this_visit.add(keyframe_id)
        self._poses[keyframe_id] = frame.pose
        self._furthest = max(self._furthest, self._reach(keyframe_id))
        return Match(keyframe_id, 0.0, 0.0)

    def _reach(self, keyframe_id: int) -> float:
        """A fast vehicle leaves keyframes far apart, and the route between them is known too."""
        strides = [
            math.dist(self._poses[keyframe_id][:3, 3], self._poses[neighbour][:3, 3])
            for neighbour in (keyframe_id - 1, keyframe_id + 1)
            if neighbour in self._poses
        ]
        stride = min(strides, default=0)
        return max(self._config.max_distance, stride if stride <= _LONGEST_STRIDE else 0)

    def _check_fit(self, count: int, writing: bool) -> None:
        folder, frame = self.store.folder, self.store.map_frame
        if count == 0 and not writing:
            raise MapError(f"The map in {folder} has no keyframes to compare with.")
        if frame != self._config.map_frame:
            raise MapError(
                f"The map in {folder} was recorded in the frame '{frame}', "
                f"but map_frame is '{self._config.map_frame}'."
            )
        if count and holds_for_one_run(frame):
            fact = f"The map in {folder} was recorded in '{frame}', which holds for one run only."
            if writing:
                raise MapError(
                    f"{fact} Choose a new map_path or, if the robot starts from the same spot, "
                    "mode detect."
                )
            _LOG.warning("%s It fits only if the robot started from the same spot.", fact)
