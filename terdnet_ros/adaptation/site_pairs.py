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
from terdnet_ros.patrol import record_or_match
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
                matches = record_or_match(self._map, frame, "detect")
                if not isinstance(matches, Result):
                    match = self._chooser.choose(View.of_frame(frame), matches)
                    yield from self._aligned(match, frame, self._shrink(frame.image))

    def of_neighbours(self, rng: Generator, ids: Iterable[int]) -> Iterator[AlignedPair]:
        """A keyframe stands in for a later visit to its neighbour, in made-up light."""
        for own in ids:
            with suppress(MapError):
                frame = self._map.store.load(own)
                if others := [m for m in self._map.move_to(frame.pose) if m.keyframe_id != own]:
                    relit = light(rng, self._shrink(frame.image) / np.float32(255), _SEVERITY)
                    live = np.rint(255 * relit).astype(np.uint8)
                    yield from self._aligned(one_of(rng, others[:_NEIGHBOURS]), frame, live)

    def _aligned(self, match: Match, frame: Frame, live: Array) -> Iterator[AlignedPair]:
        with suppress(MapError, NotAlignedError):
            keyframe = self._map.store.load(match.keyframe_id)
            image, view = self._shrink(keyframe.image), View.of_frame(keyframe)
            yield AlignedPair.of(
                image, view, live, View.of_frame(frame), self._method, same_view=False
            )
