"""Noticing a frame or two that no more will follow, as at a waypoint."""

from terdnet_ros.events.observation import Observation
from terdnet_ros.events.tuning import TUNING
from terdnet_ros.frames import NANOSECONDS


class Stills:
    def __init__(self) -> None:
        self._held: list[Observation] = []
        self._frames, self._stamp = 0, 0
        self._waypoint: int | None = None
        self._doubted: list[Observation] = []
        self._misfits, self._last_fit = 0, -(2**63)

    def add(
        self, stamp: int, observation: Observation | None, waypoint: int | None
    ) -> list[Observation]:
        """Call it for each frame. Gives the earlier ones that have turned out to be stills."""
        if stamp < self._stamp:  # A bag that loops.
            self.release()
        has_left = None not in (waypoint, self._waypoint) and waypoint != self._waypoint
        is_later = stamp - self._stamp >= TUNING.still_gap_s * NANOSECONDS
        stills = self.release() if has_left or is_later else []
        self._stamp, self._waypoint, self._frames = stamp, waypoint, self._frames + 1
        self._held += [observation] if observation else []
        if self._frames >= TUNING.min_frames:
            self._held.clear()
        return stills

    def release(self) -> list[Observation]:
        stills, self._held, self._frames = self._held, [], 0
        return [own for still in stills for own in self._vouched_for(still)]

    def _vouched_for(self, still: Observation) -> list[Observation]:
        """A still fits badly where furniture has moved. Its neighbours tell which site this is."""
        stamp, limit = still.frame.stamp, TUNING.vouching_s * NANOSECONDS
        if still.is_registered:
            doubted, self._doubted, self._misfits, self._last_fit = self._doubted, [], 0, stamp
            return [*(own for own in doubted if abs(stamp - own.frame.stamp) < limit), still]
        if still.fits:
            return [still]
        self._misfits += 1
        if self._misfits > TUNING.vouched_stills + 1:
            self._doubted.clear()
        elif still.changed_share < TUNING.vouched_change_share:
            if self._misfits <= TUNING.vouched_stills and abs(stamp - self._last_fit) < limit:
                return [still]
            self._doubted.append(still)
        return []
