"""Which places are on record, and which keyframe a pose should be compared with."""

import logging
import math
from bisect import bisect_left
from functools import lru_cache

import numpy as np

from terdnet_ros.config import Config
from terdnet_ros.errors import MapError
from terdnet_ros.frames import Array, Frame, Match
from terdnet_ros.mapping.pose_index import PoseIndex, offsets
from terdnet_ros.mapping.store import KeyframeStore, Standing
from terdnet_ros.mapping.suitability import check_suitable
from terdnet_ros.mapping.zones import Zones

_LOG = logging.getLogger(__name__)
# The camera has left a keyframe once it is this many times the matching limits away. The margin
# keeps a wobble at the limit from counting as a second visit.
_LEAVING = 1.5
_DECODED = 8  # Keyframes. The chooser, the network and an event read the same ones in turn.
_LONGEST_STRIDE = 4.0  # Metres. A longer gap between two keyframes is a break in the route.


class KeyframeMap:
    def __init__(self, config: Config, *, is_same_run: bool = False) -> None:
        """`is_same_run` says that this process has had it open until just now."""
        self._config = config
        self.store = KeyframeStore(
            config.map_path, write_in_frame=config.map_frame if config.records else None
        )
        try:
            ids, poses = self.store.poses()
            if caveat := check_suitable(self.store, len(ids), config, is_same_run=is_same_run):
                _LOG.warning(caveat)
            self._standings, self.zones = self.store.standings(), Zones(self.store)
        except MapError:
            self.store.close()
            raise
        spacing = config.keyframe_distance, config.keyframe_angle
        self._index = PoseIndex(ids, poses, *spacing)
        self.last_generation = max((s.generation for s in self._standings.values()), default=0)
        self._ids = ids
        self._poses = dict(zip(ids, poses, strict=True))
        # The few that reach far are searched apart, or every search would have to be that wide.
        strides = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1)
        nearer = np.minimum(np.append(strides, np.inf), np.insert(strides, 0, np.inf))
        far = np.flatnonzero((nearer > config.max_distance) & (nearer <= _LONGEST_STRIDE))
        self._far = PoseIndex([ids[row] for row in far], poses[far], *spacing)
        self._far_ids = {ids[row] for row in far}
        self._this_visit: set[int] = set()
        self.frame_of = lru_cache(_DECODED)(self._load)
        self._damaged: set[int] = set()

    def __len__(self) -> int:
        return len(self._poses)

    def close(self) -> None:
        self.store.close()

    def move_to(self, pose: Array) -> list[Match]:
        """Follow the camera, and give the keyframes in reach from earlier visits, nearest first."""
        metres, degrees = self._config.max_distance, self._config.max_angle
        self._leave(pose)
        matches = self.near(pose, metres, degrees)
        if self._far_ids:
            far = self._in_use(self._far.near(pose, _LONGEST_STRIDE, degrees))
            matches += [m for m in far if metres < m.distance <= self._reach(m.keyframe_id)]
            gaps = self._index.gap(*np.reshape([(m.distance, m.angle) for m in matches], (-1, 2)).T)
            matches = [matches[row] for row in np.argsort(gaps, kind="stable")]
        return [match for match in matches if match.keyframe_id not in self._this_visit]

    def pose_of(self, keyframe_id: int) -> Array:
        return self._poses[keyframe_id]

    def standing_of(self, keyframe_id: int) -> Standing:
        return self._standings[keyframe_id]

    def poses(self) -> dict[int, Array]:
        return self._poses.copy()

    def route_from(self, keyframe_id: int) -> list[int]:
        """All ids in the order of their recording, from this one round to the one before it."""
        ids = self._ids.copy()  # Another thread may be recording.
        row = bisect_left(ids, keyframe_id)
        return ids[row:] + ids[:row]

    def near(self, pose: Array, metres: float, degrees: float) -> list[Match]:
        return self._in_use(self._index.near(pose, metres, degrees))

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
        self._note_far_ones_around(keyframe_id)
        return Match(keyframe_id, 0.0, 0.0)

    def retire(self, ids: list[int]) -> None:
        if ids:
            self.store.retire(ids)
        for keyframe_id in ids:
            del self._ids[bisect_left(self._ids, keyframe_id)], self._poses[keyframe_id]
            self._this_visit.discard(keyframe_id)
            self._note_far_ones_around(keyframe_id)

    def _load(self, keyframe_id: int) -> Frame:
        try:
            return self.store.load(keyframe_id)
        except MapError as error:
            if keyframe_id not in self._damaged:
                self._damaged.add(keyframe_id)
                _LOG.warning("%s. Remove it with `map prune --keyframe %d`.", error, keyframe_id)
            raise

    def _in_use(self, matches: list[Match]) -> list[Match]:
        return [match for match in matches if match.keyframe_id in self._poses]

    def _leave(self, pose: Array) -> None:
        if ids := list(self._this_visit):
            distances, angles = offsets(np.array([self._poses[i] for i in ids]), pose)
            self._this_visit = {
                keyframe_id
                for keyframe_id, distance, angle in zip(ids, distances, angles, strict=True)
                if angle <= _LEAVING * self._config.max_angle
                and distance <= _LEAVING * self._reach(keyframe_id)
            }

    def _note_far_ones_around(self, keyframe_id: int) -> None:
        for own in self._around(keyframe_id):
            if own not in self._far_ids and self._reach(own) > self._config.max_distance:
                self._far_ids.add(own)
                self._far.add(own, self._poses[own])

    def _around(self, keyframe_id: int) -> list[int]:
        """It, if it is in use, and its neighbours in the order of recording."""
        row = bisect_left(self._ids, keyframe_id)
        return self._ids[max(row - 1, 0) : row + 2]

    def _reach(self, keyframe_id: int) -> float:
        """A fast vehicle leaves keyframes far apart, and the route between them is known too."""
        strides = [
            math.dist(self._poses[keyframe_id][:3, 3], self._poses[neighbour][:3, 3])
            for neighbour in self._around(keyframe_id)
            if neighbour != keyframe_id
        ]
        stride = min(strides, default=0)
        return max(self._config.max_distance, stride if stride <= _LONGEST_STRIDE else 0)
