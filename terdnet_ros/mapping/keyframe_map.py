"""Which places are on record, and which keyframe a pose should be compared with."""

import logging
import math
from bisect import bisect_left

import numpy as np

from terdnet_ros.config import Config
from terdnet_ros.errors import MapError
from terdnet_ros.frames import Array, Frame, Match
from terdnet_ros.mapping.pose_index import PoseIndex
from terdnet_ros.mapping.store import KeyframeStore, Standing
from terdnet_ros.mapping.zones import Zones

_LOG = logging.getLogger(__name__)
# The camera has left a keyframe once it is this many times the matching limits away. The margin
# keeps a wobble at the limit from counting as a second visit.
_LEAVING = 1.5
_LONGEST_STRIDE = 4.0  # Metres. A longer gap between two keyframes is a break in the route.


def holds_for_one_run(map_frame: str) -> bool:
    """Odometry starts from zero wherever the robot is switched on."""
    return "odom" in map_frame.rpartition("/")[2]


class KeyframeMap:
    def __init__(self, config: Config, *, is_same_run: bool = False) -> None:
        """`is_same_run` says that this process has had it open until just now."""
        self._config = config
        writing = config.mode != "detect"
        self.store = KeyframeStore(
            config.map_path, write_in_frame=config.map_frame if writing else None
        )
        try:
            ids, poses = self.store.poses()
            self._check_fit(len(ids), writing, is_same_run)
            self._standings, self.zones = self.store.standings(), Zones(self.store)
        except MapError:
            self.store.close()
            raise
        self._index = PoseIndex(ids, poses, config.keyframe_distance, config.keyframe_angle)
        self.last_generation = max((s.generation for s in self._standings.values()), default=0)
        self._ids = ids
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
        around = self.near(pose, _LEAVING * self._furthest, min(_LEAVING * angle, 180))
        reach = {match.keyframe_id: self._reach(match.keyframe_id) for match in around}
        self._this_visit &= {
            m.keyframe_id for m in around if m.distance <= _LEAVING * reach[m.keyframe_id]
        }
        earlier = (match for match in around if match.keyframe_id not in self._this_visit)
        return [m for m in earlier if m.distance <= reach[m.keyframe_id] and m.angle <= angle]

    def pose_of(self, keyframe_id: int) -> Array:
        return self._poses[keyframe_id]

    def standing_of(self, keyframe_id: int) -> Standing:
        return self._standings[keyframe_id]

    def poses(self) -> dict[int, Array]:
        return self._poses.copy()

    def near(self, pose: Array, metres: float, degrees: float) -> list[Match]:
        return [m for m in self._index.near(pose, metres, degrees) if m.keyframe_id in self._poses]

    def close_to(self, pose: Array) -> list[Match]:
        return self.near(pose, *self._config.close_limits)

    def is_close(self, match: Match) -> bool:
        metres, degrees = self._config.close_limits
        return match.distance <= metres and match.angle <= degrees

    def add(self, frame: Frame, standing: Standing) -> Match:
        keyframe_id = self.store.add(frame, standing)
        self._index.add(keyframe_id, frame.pose)
        self._this_visit.add(keyframe_id)
        self._ids.append(keyframe_id)
        self._poses[keyframe_id], self._standings[keyframe_id] = frame.pose, standing
        self.last_generation = max(self.last_generation, standing.generation)
        self._furthest = max(self._furthest, self._reach(keyframe_id))
        return Match(keyframe_id, 0.0, 0.0)

    def retire(self, ids: list[int]) -> None:
        if ids:
            self.store.retire(ids)
        for keyframe_id in ids:
            del self._ids[bisect_left(self._ids, keyframe_id)], self._poses[keyframe_id]

    def _reach(self, keyframe_id: int) -> float:
        """A fast vehicle leaves keyframes far apart, and the route between them is known too."""
        row = bisect_left(self._ids, keyframe_id)
        strides = [
            math.dist(self._poses[keyframe_id][:3, 3], self._poses[neighbour][:3, 3])
            for neighbour in self._ids[max(row - 1, 0) : row + 2]
            if neighbour != keyframe_id
        ]
        stride = min(strides, default=0)
        return max(self._config.max_distance, stride if stride <= _LONGEST_STRIDE else 0)

    def _check_fit(self, count: int, writing: bool, is_same_run: bool) -> None:
        folder, frame = self.store.folder, self.store.map_frame
        if count == 0 and not (writing or is_same_run):
            raise MapError(f"The map in {folder} has no keyframes to compare with.")
        if frame != self._config.map_frame:
            raise MapError(
                f"The map in {folder} was recorded in the frame '{frame}', "
                f"but map_frame is '{self._config.map_frame}'."
            )
        if count and holds_for_one_run(frame) and not is_same_run:
            fact = f"The map in {folder} was recorded in '{frame}', which holds for one run only."
            if writing:
                raise MapError(
                    f"{fact} Choose a new map_path or, if the robot starts from the same spot, "
                    "mode detect."
                )
            _LOG.warning("%s It fits only if the robot started from the same spot.", fact)
