"""Aligning a frame with its keyframes."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache

from terdnet_ros.alignment.aligner import AlignedPair, Shot, align_pair
from terdnet_ros.config import AlignmentMethod
from terdnet_ros.errors import MapError, NotAlignedError, UnusableImageError
from terdnet_ros.frames import Array, Frame, Match, Reason, Result, Status
from terdnet_ros.geometry.view import View
from terdnet_ros.mapping.retrieval import Retriever
from terdnet_ros.timing import stage

_SHRUNK_KEYFRAMES = 8


class Pairer:
    """In place of a pair it may give a result, which says why there is none."""

    def __init__(
        self, retriever: Retriever, method: AlignmentMethod, shrink: Callable[[Array], Array]
    ) -> None:
        self._retriever, self._map, self._method, self._shrink = (
            retriever,
            retriever.map,
            method,
            shrink,
        )
        self._keyframe = lru_cache(_SHRUNK_KEYFRAMES)(self._load)

    @stage("align")
    def shot(self, frame: Frame) -> Shot:
        return Shot(frame.image, self._shrink(frame.image), View.from_frame(frame))

    def pair(self, frame: Frame, matches: list[Match]) -> tuple[Match, AlignedPair | Result]:
        """With the best of these keyframes, and without the ignored zones."""
        live = self.shot(frame)
        match, pair = self.first_of(frame, live, self._retriever.rank(live.view, matches))
        return match, self.without_zones(frame, match, pair)

    def first_of(
        self, frame: Frame, live: Shot, ranked: Iterable[Match]
    ) -> tuple[Match, AlignedPair | Result]:
        """The first that can be aligned."""
        for match in ranked:
            try:
                return match, self._aligned(live, match)
            except NotAlignedError as error:
                failure = Result(frame.stamp, Status.NOT_ALIGNED, str(error), match)
            except MapError as error:
                reason = Reason.DAMAGED_KEYFRAME
                return match, Result(
                    frame.stamp, Status.NO_KEYFRAME, str(error), match, reason=reason
                )
        return match, failure

    def without_zones(
        self, frame: Frame, match: Match, pair: AlignedPair | Result
    ) -> AlignedPair | Result:
        if isinstance(pair, Result):
            return pair
        own = self._map.poses[match.keyframe_id]
        try:
            return self._map.zones.applied(
                pair, (own, frame.pose if frame.has_pose else own), match.keyframe_id
            )
        except UnusableImageError as error:
            return Result(
                frame.stamp, Status.UNUSABLE_IMAGE, str(error), match, reason=Reason.IGNORED
            )

    def complement(
        self, frame: Frame, pair: AlignedPair, match: Match, matches: list[Match]
    ) -> AlignedPair | None:
        """The frame with a second keyframe, if one shows much of what the first does not."""
        unseen = ~pair.alignment.warp.to_keyframe.visible
        if second := self._retriever.showing(pair.live.view, unseen, match, matches):
            with suppress(NotAlignedError, MapError):
                other = self.without_zones(frame, second, self._aligned(pair.live, second))
                if isinstance(other, AlignedPair) and other.alignment.confirmed:
                    return other
        return None

    @stage("align")
    def _aligned(self, live: Shot, match: Match) -> AlignedPair:
        keyframe = Shot(*self._keyframe(match.keyframe_id), self._map.view(match.keyframe_id))
        same_view = self._retriever.is_same_view(live.view, match)
        return align_pair(keyframe, live, self._method, same_view=same_view)

    @stage("keyframe")
    def _load(self, keyframe_id: int) -> tuple[Array, Array]:
        image = self._map.load(keyframe_id).image
        return image, self._shrink(image)
