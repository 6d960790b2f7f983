"""Which places are on record, and which keyframe a pose should be compared with."""

import logging

from terdnet_ros.config import Config
from terdnet_ros.errors import MapError
from terdnet_ros.frames import Array, Frame, Match
from terdnet_ros.mapping.pose_index import PoseIndex
from terdnet_ros.mapping.store import KeyframeStore

_LOG = logging.getLogger(__name__)
# The camera has left a keyframe once it is this many times the matching limits away. The margin
# keeps a wobble at the limit from counting as a second visit.
_LEAVING = 1.5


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
        self._count = len(ids)
        self._this_visit: set[int] = set()

    def __len__(self) -> int:
        return self._count

    def move_to(self, pose: Array) -> Match | None:
        """Follow the camera, and give the nearest keyframe in reach from an earlier visit."""
        distance, angle = self._config.max_distance, self._config.max_angle
        around = self._index.near(pose, _LEAVING * distance, min(_LEAVING * angle, 180))
        self._this_visit &= {match.keyframe_id for match in around}
        earlier = (match for match in around if match.keyframe_id not in self._this_visit)
        return next((m for m in earlier if m.distance <= distance and m.angle <= angle), None)

    def covering(self, pose: Array) -> Match | None:
        """A keyframe so near that another is not needed."""
        near = self._index.near(pose, self._config.keyframe_distance, self._config.keyframe_angle)
        return near[0] if near else None

    def add(self, frame: Frame) -> Match:
        keyframe_id = self.store.add(frame)
        self._index.add(keyframe_id, frame.pose)
        self._this_visit.add(keyframe_id)
        self._count += 1
        return Match(keyframe_id, 0.0, 0.0)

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
