"""An open map: its keyframes, indexed by pose."""

import logging
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.spatial import KDTree

from terdnet_ros.config import Config
from terdnet_ros.errors import MapError
from terdnet_ros.frames import Array, Frame, Match
from terdnet_ros.geometry.poses import offsets
from terdnet_ros.geometry.view import View
from terdnet_ros.mapping.store import (
    MAX_STRIDE_M,
    NO_FRAME,
    Keyframe,
    KeyframeStore,
    Session,
    measure_stride,
)
from terdnet_ros.mapping.zones import Zones

# A k-d tree cannot grow, so the newest poses are searched directly until there are this many.
_UNINDEXED = 256

_LOG = logging.getLogger(__name__)
_DECODED = 8  # Keyframes. Retrieval, the network and an event read the same ones in turn.
_CACHED_VIEWS = 256
SAME_ZOOM_RATIO = 1.15


class PoseIndex:
    """`metres` of travel count as much as `degrees` of turning.

    The whole rotation is indexed, so the camera frame's axis convention does not matter.
    """

    def __init__(self, ids: Sequence[int], poses: Array, metres: float, degrees: float) -> None:
        self._metres, self._degrees = metres, degrees
        self._rebuild(np.array(ids, int), poses)

    def __len__(self) -> int:
        return self._count

    def add(self, keyframe_id: int, pose: Array) -> None:
        if self._count == len(self._ids):
            self._rebuild(self._ids, self._poses)
        self._ids[self._count], self._poses[self._count] = keyframe_id, pose
        self._count += 1

    def near(self, pose: Array, metres: float, degrees: float) -> list[Match]:
        """The keyframes within both limits, nearest first."""
        radius = np.hypot(metres / self._metres, _chord(degrees) / _chord(self._degrees)) + 1e-6
        found = self._tree.query_ball_point(self._points(pose[None])[0], radius, return_sorted=True)
        rows = np.concatenate([np.array(found, int), np.arange(self._tree.n, self._count)])
        distances, angles = offsets(self._poses[rows], pose)
        within = np.flatnonzero((distances <= metres) & (angles <= degrees))
        order = within[np.argsort(self.gap(distances[within], angles[within]), kind="stable")]
        columns = (self._ids[rows[order]], distances[order], angles[order])
        return list(map(Match, *(column.tolist() for column in columns)))

    def gap(self, metres: Array | float, degrees: Array | float) -> Array:
        """What "nearest" goes by."""
        return np.hypot(metres / self._metres, degrees / self._degrees)

    def _rebuild(self, ids: Array, poses: Array) -> None:
        self._tree = KDTree(self._points(poses), balanced_tree=False)
        self._count, self._ids = len(ids), np.pad(ids, (0, _UNINDEXED))
        self._poses = np.pad(poses, ((0, _UNINDEXED), (0, 0), (0, 0)))

    def _points(self, poses: Array) -> Array:
        rotations = poses[:, :3, :3].reshape(-1, 9) / _chord(self._degrees)
        return np.hstack([poses[:, :3, 3] / self._metres, rotations])


def _chord(degrees: float) -> float:
    """The distance between two rotation matrices, as vectors, that differ by this angle."""
    return math.sqrt(8) * math.sin(math.radians(degrees) / 2)


def holds_for_one_run(map_frame: str) -> bool:
    """Odometry starts from zero wherever the robot is switched on."""
    return "odom" in map_frame.rpartition("/")[2]


def check_suitable(store: KeyframeStore, count: int, config: Config, *, is_same_run: bool) -> str:
    """Refuses a map of `count` usable keyframes, or gives a caveat if there is one."""
    folder, frame = store.folder, store.map_frame
    if count == 0 and not (config.records or is_same_run):
        raise MapError(f"The map in {folder} has no keyframes to compare with. Record some first.")
    if not config.use_pose and frame != NO_FRAME and config.mode == "map":
        raise MapError(
            f"The map in {folder} has poses, so none without can be added. Choose another."
        )
    if frame == NO_FRAME or not config.use_pose:
        return f"The map in {folder} has no poses, so none are used." * config.use_pose
    if frame != config.map_frame:
        raise MapError(
            f"The map in {folder} was recorded in the frame '{frame}', "
            f"but map_frame is '{config.map_frame}'. Change map_frame or map_path."
        )
    if not (count and holds_for_one_run(frame)) or is_same_run:
        return ""
    fact = f"The map in {folder} was recorded in '{frame}', which holds for one run only."
    if config.records:
        raise MapError(
            f"{fact} Choose a new map_path or, if the robot starts from the same spot, mode detect."
        )
    return f"{fact} It fits only if the robot started from the same spot."


class KeyframeMap:
    poses: dict[int, Array]  # Of the keyframes in use, in the order of recording.
    keyframes: dict[int, Keyframe]

    def __init__(self, config: Config, *, is_same_run: bool = False) -> None:
        """`is_same_run` says that this process has had it open until just now."""
        self._config = config
        frame = config.map_frame if config.use_pose else NO_FRAME
        self.store = KeyframeStore(
            config.map_path, write_in_frame=frame if config.records else None
        )
        try:
            self.reload()
            if caveat := check_suitable(self.store, len(self), config, is_same_run=is_same_run):
                _LOG.warning(caveat)
        except MapError:
            self.store.close()
            raise
        self._damaged: set[int] = set()

    def __len__(self) -> int:
        return len(self.poses)

    @property
    def has_poses(self) -> bool:
        return self.store.map_frame != NO_FRAME

    def close(self) -> None:
        self.store.close()

    def reload(self) -> None:
        """After an edit."""
        self.store.read_move()
        self.load = lru_cache(_DECODED)(self._load)
        self.view = lru_cache(_CACHED_VIEWS)(lambda own: View.from_frame(self.load(own)))
        (ids, poses), config = self.store.poses(), self._config
        self.keyframes, self.zones = self.store.keyframes(), Zones(self.store)
        self.poses = dict(zip(ids, poses, strict=True))
        self.last_session = max((k.session.number for k in self.keyframes.values()), default=0)
        spacing = config.keyframe_distance, config.keyframe_angle
        self._index = PoseIndex(ids, poses, *spacing)
        # The few that reach far are searched apart, or every search would have to be that wide.
        far = [row for row, i in enumerate(ids) if self.keyframes[i].reach > config.max_distance]
        self._far = PoseIndex([ids[row] for row in far], poses[far], *spacing)

    def reach(self, keyframe_id: int) -> float:
        """A fast vehicle leaves keyframes far apart, and the route between them is known too."""
        return max(self._config.max_distance, self.keyframes[keyframe_id].reach)

    def in_reach(self, pose: Array, zoom: float | None, zoom_ratio: float) -> list[Match]:
        """Nearest first."""
        metres, degrees = self._config.max_distance, self._config.max_angle
        matches = self._index.near(pose, metres, degrees)
        if len(self._far):
            far = self._far.near(pose, MAX_STRIDE_M, degrees)
            matches += [m for m in far if metres < m.distance <= self.reach(m.keyframe_id)]
            matches.sort(key=lambda match: float(self._index.gap(match.distance, match.angle)))
        return self._usable(matches, zoom, zoom_ratio)

    def near(self, pose: Array, zoom: float | None, metres: float, degrees: float) -> list[Match]:
        """Those within both limits that have this field of view."""
        return self._usable(self._index.near(pose, metres, degrees), zoom, SAME_ZOOM_RATIO)

    def close_to(self, pose: Array, zoom: float | None) -> list[Match]:
        return self.near(pose, zoom, *self._config.close_limits)

    def is_waypoint(self, keyframe_id: int) -> bool:
        """Whether it was taken at a stop of its own, and is not one of a drive."""
        near = self.in_reach(self.poses[keyframe_id], None, 1)
        return all(match.distance < self._config.keyframe_distance for match in near)

    def is_close(self, match: Match) -> bool:
        metres, degrees = self._config.close_limits
        return match.distance <= metres and match.angle <= degrees

    def add(self, frame: Frame, session: Session) -> int:
        """The stride from the keyframe before it, in one session, gives both their reach."""
        last, reach, reaches = next(reversed(self.poses), 0), 0.0, {}
        if last and (earlier := self.keyframes[last]).session == session:
            reach = measure_stride((earlier.stamp, frame.stamp), (self.poses[last], frame.pose))
            reaches = {last: min(earlier.reach or reach, reach)} if reach else {}
        with self.store.db.transaction():
            added = self.store.add(frame, session, reach)
            for own, metres in reaches.items():
                self.store.set_reach(own, metres)
        self.keyframes[added], self.poses[added] = (
            Keyframe(session, frame.stamp, frame.zoom, 0),
            frame.pose,
        )
        self._index.add(added, frame.pose)
        for own, metres in (reaches | {added: reach}).items():
            if metres > self._config.max_distance >= self.keyframes[own].reach:
                self._far.add(own, self.poses[own])
            self.keyframes[own] = self.keyframes[own]._replace(reach=metres)
        self.last_session = max(self.last_session, session.number)
        return added

    def retire(self, ids: list[int]) -> None:
        if ids:
            self.store.retire(ids)
        for keyframe_id in ids:
            del self.poses[keyframe_id]

    def _load(self, keyframe_id: int) -> Frame:
        try:
            return self.store.load(keyframe_id)
        except MapError as error:
            if keyframe_id not in self._damaged:
                self._damaged.add(keyframe_id)
                _LOG.warning("%s. Remove it with `map prune --keyframe %d`.", error, keyframe_id)
            raise

    def _usable(self, matches: list[Match], zoom: float | None, ratio: float) -> list[Match]:
        return [
            match
            for match in matches
            if match.keyframe_id in self.poses
            and is_zoomed_alike(zoom, self.keyframes[match.keyframe_id].zoom, ratio)
        ]


def is_zoomed_alike(a: float | None, b: float | None, ratio: float = SAME_ZOOM_RATIO) -> bool:
    """A camera without calibration is like any."""
    return not (a and b) or max(a / b, b / a) <= ratio
