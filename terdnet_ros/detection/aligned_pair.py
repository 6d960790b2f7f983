"""The way from two images to the network, and from its scores back to the live frame."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from terdnet_ros.alignment.aligner import align
from terdnet_ros.alignment.view import View
from terdnet_ros.alignment.warp import Warp
from terdnet_ros.config import AlignmentMethod
from terdnet_ros.detection.composite import in_view_of
from terdnet_ros.detection.leftover import may_be_parallax
from terdnet_ros.detection.regions import RegionRule, find_change
from terdnet_ros.detection.sameness import is_same
from terdnet_ros.errors import NotAlignedError
from terdnet_ros.frames import Array, Change, size_of

_MIN_OVERLAP = 0.3


@dataclass(frozen=True, eq=False)
class AlignedPair:
    """Two images at the working size, both in the keyframe's view."""

    before: Array
    after: Array
    warp: Warp
    live_size: tuple[int, int]  # The live image's working size.
    confirmed: bool  # Whether the images themselves support the warp.
    agreement: float

    @classmethod
    def of(
        cls,
        keyframe: Array,
        keyframe_view: View,
        live: Array,
        live_view: View,
        method: AlignmentMethod,
        *,
        same_view: bool,
    ) -> "AlignedPair":
        alignment = align(keyframe_view, live_view, method)
        warp = alignment.warp
        if not (alignment.confirmed or same_view):
            raise NotAlignedError("the two images have too little in common to be aligned")
        if (overlap := warp.to_keyframe.visible.mean()) < _MIN_OVERLAP:
            raise NotAlignedError(f"the two views overlap by only {overlap:.0%}")
        after = in_view_of(keyframe, live, warp.to_live)
        return cls(keyframe, after, warp, size_of(live), alignment.confirmed, alignment.agreement)

    def hiding(self, in_keyframe: Array | None, in_live: Array | None) -> "AlignedPair":
        """With the pixels of these bool masks, each at its view's size, left uncompared."""
        back = self.warp.to_keyframe
        visible = back.visible if in_live is None else back.visible & ~in_live
        if in_keyframe is not None:
            visible = visible & (back.fetch(in_keyframe.astype(np.float32)) == 0)
        return replace(self, warp=replace(self.warp, to_keyframe=replace(back, visible=visible)))

    def before_as_live(self) -> Array:
        """The keyframe, warped into the live view."""
        back = self.warp.to_keyframe.resized(self.live_size, size_of(self.before))
        return back.fetch(self.before)

    def change(self, scores: Array, size: tuple[int, int], rule: RegionRule) -> Change:
        """The network's scores as masks in the live frame, of the given (width, height)."""
        scores = np.where(is_same(self.before, self.after), np.float32(0), scores)
        back = self.warp.to_keyframe.resized(self.live_size, size_of(scores))
        valid = back.visible
        if (slack := self.warp.slack_at(size_of(scores))) is not None:
            doubtful = may_be_parallax(scores, rule.lowest, slack)
            valid = valid & (back.fetch(doubtful.astype(np.float32)) == 0)
        return find_change(
            cv2.resize(back.fetch(scores), size),
            cv2.resize(np.uint8(255) * valid, size, interpolation=cv2.INTER_NEAREST_EXACT),
            rule,
        )
