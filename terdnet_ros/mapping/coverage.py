"""Which parts of the map have been checked."""

from terdnet_ros.mapping.keyframe_map import KeyframeMap


class Coverage:
    """A comparison checks its keyframe, and those close to that one."""

    def __init__(self, keyframes: KeyframeMap) -> None:
        self._map = keyframes
        self._compared: set[int] = set()
        self.checked: set[int] = set()
        self.poses = keyframes.poses

    def add(self, keyframe_id: int) -> None:
        if keyframe_id not in self._compared:
            self._compared.add(keyframe_id)
            close = self._map.close_to(self._map.pose_of(keyframe_id))
            self.checked |= {match.keyframe_id for match in close}

    @property
    def percent(self) -> float:
        return 100 * len(self.checked) / max(len(self._map), 1)
