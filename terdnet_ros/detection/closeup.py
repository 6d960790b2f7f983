"""Comparing at the camera's full resolution, tile by tile. It is slow, so only on request."""

import math
from contextlib import suppress
from dataclasses import replace
from itertools import product

import cv2
import numpy as np

from terdnet_ros.detection.detector import Detector
from terdnet_ros.detection.postprocess import Scores, find_change
from terdnet_ros.detection.verification import Proposal
from terdnet_ros.errors import NotAlignedError
from terdnet_ros.frames import Array, Change, Frame, image_size, resized_mask
from terdnet_ros.geometry.warp import warp_onto

_OVERLAP = 0.15
_MAX_TILES = 48  # Beyond that, each holds more than the network's own size.


def look_closely(detector: Detector, proposal: Proposal, wanted: Array) -> Change:
    """The whole frame's change, and what the tiles that cover the `wanted` pixels add to it."""
    pair, whole = proposal.pair, detector.verify(proposal)
    after, size = pair.live.image, np.array(image_size(pair.live.image))
    tile = np.array(image_size(pair.live.working))
    if whole.scores is None or (tile >= size).any():
        return whole
    before = warp_onto(after, pair.keyframe.image, pair.alignment.warp.to_keyframe)
    box = np.reshape(
        cv2.boundingRect(resized_mask(wanted, image_size(after)).view(np.uint8)), (2, 2)
    )
    tile = np.rint(tile * max(math.sqrt(box[1].prod() / tile.prod() / _MAX_TILES), 1)).astype(int)
    scores = np.where(whole.mask > 0, whole.scores, np.float32(0))
    for x, y in product(*map(_starts, *box, tile, size)):
        window = np.s_[y : y + tile[1], x : x + tile[0]]
        with suppress(NotAlignedError):
            frames = Frame(0, before[window].copy()), Frame(0, after[window].copy())
            own = detector.verify(detector.propose_for(*frames, same_view=True))
            if own.scores is not None:
                np.maximum(scores[window], own.scores * (own.mask > 0), out=scores[window])
    return find_change(Scores(scores, whole.valid > 0), replace(detector.hysteresis, min_region=0))


def _starts(start: int, length: int, tile: int, limit: int) -> list[int]:
    count = math.ceil(max(length - tile, 0) / ((1 - _OVERLAP) * tile)) + 1
    spare = max(tile - length, 0) // 2
    return (
        np.linspace(start - spare, start + length + spare - tile, count)
        .clip(0, limit - tile)
        .astype(int)
        .tolist()
    )
