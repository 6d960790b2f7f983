"""Noticing a map of another site, or one from before SLAM was redone.

One aisle can be aligned with another, so no single frame shows that. A stretch of the route does:
in the right map, most frames agree well with their keyframes or show no change.
"""

from terdnet_ros.events.look import Look
from terdnet_ros.frames import NANOSECONDS

_GOOD_AGREEMENT = 0.55  # Rooms that are built alike reach about 0.5.
_QUIET = 0.02  # Of the compared pixels.
_FEWEST, _REMEMBERED = 4, 20  # Keyframes. A parked camera has one, however much changes before it.
_FITTING_SHARE = 0.2
_SETTLING = 2 * NANOSECONDS  # With no further keyframe for so long, the camera counts as parked.


class MapFit:
    def __init__(self) -> None:
        self._fits: dict[int, bool] = {}  # By keyframe, the latest last.
        self._last_arrival = 0
        self._is_under_way = False

    def add(self, keyframe_id: int, stamp: int, look: Look | None) -> None:
        """There is no look if the frame could not be aligned."""
        if keyframe_id not in self._fits:
            self._last_arrival = stamp
        fitted = self._fits.pop(keyframe_id, False)
        self._fits[keyframe_id] = fitted or (look is not None and _fits(look))
        if len(self._fits) > _REMEMBERED:
            del self._fits[next(iter(self._fits))]
        self._is_under_way = len(self._fits) > 1 and 0 <= stamp - self._last_arrival < _SETTLING

    @property
    def doubt(self) -> str:
        count, fitting = len(self._fits), sum(self._fits.values())
        # A robot under way will soon have seen enough, so until then one keyframe must fit.
        if (count < _FEWEST and not self._is_under_way) or fitting >= _FITTING_SHARE * count:
            return ""
        return (
            f"only {fitting} of the last {count} keyframes fit, and if that lasts, the map is of "
            "another site or from before SLAM was redone, or localisation is lost"
        )


def _fits(look: Look) -> bool:
    return look.pair.agreement >= _GOOD_AGREEMENT or (look.pair.confirmed and _is_quiet(look))


def _is_quiet(look: Look) -> bool:
    return bool((look.mask > 0).mean() < _QUIET * look.pair.warp.to_keyframe.visible.mean())
