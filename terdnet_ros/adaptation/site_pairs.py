"""Unchanged views of a site, paired and aligned as the node would."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import numpy as np
from numpy.random import Generator

from terdnet_ros.alignment.view import View
from terdnet_ros.config import AlignmentMethod
from terdnet_ros.detection.aligned_pair import AlignedPair
from terdnet_ros.errors import MapError, NotAlignedError
from terdnet_ros.frames import Array, Frame, Match, Result
from terdnet_ros.mapping.chooser import KeyframeChooser
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.patrol import find_keyframes
from terdnet_ros.training.appearance import light
from terdnet_ros.training.material import one_of

_NEIGHBOURS = 4
_SEVERITY = 0.5


class SitePairs:
    """A frame that cannot be compared is passed over."""

    def __init__(
        self, keyframes: KeyframeMap, method: AlignmentMethod, shrink: Callable[[Array], Array]
    ) -> None:
        self._map, self._method, self._shrink = keyframes, method, shrink
        self._chooser = KeyframeChooser(keyframes)

    def of_lap(self, frames: Iterable[Frame | Result]) -> Iterator[AlignedPair]:
        for frame in frames:
            if isinstance(frame, Frame):
                matches = find_keyframes(self._map, frame, "detect")
                if not isinstance(matches, Result):
                    view = View.of_frame(frame)
                    in_turn = self._chooser.in_turn(view, matches)
                    yield from self._first_aligned(in_turn, view, self._shrink(frame.image))

    def of_neighbours(self, rng: Generator, ids: Iterable[int]) -> Iterator[AlignedPair]:
        """A keyframe stands in for a later visit to its neighbour, in made-up light."""
        for own in ids:
            with suppress(MapError):
                frame = self._map.store.load(own)
                if others := [m for m in self._map.move_to(frame.pose) if m.keyframe_id != own]:
                    relit = light(rng, self._shrink(frame.image) / np.float32(255), _SEVERITY)
                    live = np.rint(255 * relit).astype(np.uint8)
                    neighbour = one_of(rng, others[:_NEIGHBOURS])
                    yield from self._first_aligned([neighbour], View.of_frame(frame), live)

    def _first_aligned(self, matches: list[Match], view: View, live: Array) -> list[AlignedPair]:
        for match in matches:
            with suppress(MapError, NotAlignedError):
                image = self._shrink(self._map.store.load(match.keyframe_id).image)
                keyframe = image, self._chooser.view_of(match.keyframe_id)
                same_view = self._chooser.is_same_view(view, match)
                return [AlignedPair.of(*keyframe, live, view, self._method, same_view=same_view)]
        return []
