"""Which of the keyframes near a pose shows the live view best."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from terdnet_ros.alignment.motion import Motion
from terdnet_ros.alignment.prior import expected_plane, reported_motion, typical_nearness
from terdnet_ros.alignment.view import View
from terdnet_ros.alignment.warp import Lookup
from terdnet_ros.errors import MapError
from terdnet_ros.frames import Array, Match, same_shape
from terdnet_ros.mapping.keyframe_map import KeyframeMap

_CACHED_VIEWS = 256
_RANKED = 64  # The nearest by pose. It bounds the time in a dense map.
_SHORTLIST = 6
# In shares of the image. A keyframe from further back holds more, but smaller and with parallax.
_COST_OF_A_METRE = 0.15
_WORTH_OF_LIKENESS = 0.7
_MIN_LIKENESS = 0.25
# From this near its keyframe, a view that shares nothing with it has changed.
_SAME_VIEW_METRES, _SAME_VIEW_DEGREES = 0.15, 5.0


class KeyframeChooser:
    """Poses give a shortlist by expected overlap. Thumbnails then measure overlap and likeness."""

    def __init__(self, keyframes: KeyframeMap) -> None:
        self._map = keyframes
        self.view_of = lru_cache(_CACHED_VIEWS)(self._load)

    def choose(self, live: View, matches: Sequence[Match]) -> Match:
        """`matches` come nearest first. A damaged keyframe is passed over."""
        if len(matches) == 1:
            return matches[0]
        with suppress(MapError):
            live = _with_heading_from(self.view_of(matches[0].keyframe_id), live)
        ranked = sorted(matches[:_RANKED], key=lambda match: -self._expected_merit(live, match))
        merits = {}
        for match in ranked[:_SHORTLIST]:
            with suppress(MapError):
                merits[match] = self._seen_merit(live, match)
        return max(merits, key=merits.__getitem__, default=matches[0])

    def in_turn(self, live: View, matches: Sequence[Match]) -> list[Match]:
        """The best keyframe, and the one to try if that cannot be aligned."""
        matches = self._of_likest_appearance(live, self._earliest(matches))
        chosen, nearest = self.choose(live, matches), matches[0]
        # Appearance chooses at random in a scene that has mostly changed.
        return [chosen, nearest] if chosen != nearest and _is_trusted(nearest) else [chosen]

    def is_same_view(self, live: View, match: Match) -> bool:
        """Whether the pose alone vouches for it."""
        return _is_trusted(match) and same_shape(self.view_of(match.keyframe_id).size, live.size)

    def _earliest(self, matches: Sequence[Match]) -> list[Match]:
        """What mode auto recorded later, beside a known route, may already show a change."""
        generations = {m: self._map.standing_of(m.keyframe_id).generation for m in matches}
        close = (generations[m] for m in matches if self._map.is_close(m))
        first = min(close, default=self._map.last_generation)
        return [match for match in matches if generations[match] <= first]

    def _of_likest_appearance(self, live: View, matches: list[Match]) -> list[Match]:
        """Texture hardly changes with the light, so this goes by brightness."""
        groups: dict[str, list[Match]] = defaultdict(list)
        for match in matches:
            groups[self._map.standing_of(match.keyframe_id).appearance].append(match)
        if len(groups) == 1:
            return matches
        differences = {}
        for name, group in groups.items():
            with suppress(MapError):
                nearest = self.view_of(group[0].keyframe_id)
                differences[name] = np.abs(_light(nearest) - _light(live)).mean()
        return groups[min(differences, key=differences.__getitem__)] if differences else matches

    def _expected_merit(self, live: View, match: Match) -> float:
        """The keyframe is not loaded for this; it is taken to have the live camera's lens."""
        if live.pose is None:
            return 0
        motion = reported_motion(self._map.pose_of(match.keyframe_id), live.pose)
        plane = motion.flattened(typical_nearness(motion, live))
        return _overlap(live, live, plane) - _COST_OF_A_METRE * match.distance

    def _seen_merit(self, live: View, match: Match) -> float:
        keyframe = self.view_of(match.keyframe_id)
        plane, shift, likeness = _glance(keyframe, live)
        overlap = _overlap(keyframe, live, plane.after_shift(shift, keyframe))
        return overlap + _WORTH_OF_LIKENESS * likeness - _COST_OF_A_METRE * match.distance

    def _load(self, keyframe_id: int) -> View:
        return View.of_frame(self._map.frame_of(keyframe_id))


def _is_trusted(match: Match) -> bool:
    return match.distance <= _SAME_VIEW_METRES and match.angle <= _SAME_VIEW_DEGREES


def _light(view: View) -> Array:
    return cv2.resize(view.shades, (4, 3), interpolation=cv2.INTER_AREA)


def _glance(keyframe: View, live: View) -> tuple[Motion, Array, float]:
    """The expected plane, the shift by which it is wrong, and the likeness once that is undone."""
    plane = expected_plane(keyframe, live) or Motion.none(keyframe, live)
    return plane, *keyframe.texture.find_in(Lookup.of(keyframe, live, plane).texture(live))


def _with_heading_from(keyframe: View, live: View) -> View:
    """A wrong heading would fill the shortlist with keyframes that look the wrong way."""
    if live.pose is None:
        return live
    _, shift, likeness = _glance(keyframe, live)
    if likeness < _MIN_LIKENESS:
        return live
    pose = live.pose.copy()
    pose[:3, :3] = pose[:3, :3] @ keyframe.lens.turn_for(-shift)
    return replace(live, pose=pose)


def _overlap(keyframe: View, live: View, plane: Motion) -> float:
    """The share of the live image that the keyframe holds."""
    pixels = keyframe.lens.project(plane.inverse().carry(live.lens.rays[2::4, 2::4]))
    return float(np.mean(keyframe.lens.holds(pixels)))
