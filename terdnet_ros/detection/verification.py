"""The second look. Artefacts of one alignment seldom recur under another; real change does."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from terdnet_ros.alignment.aligner import AlignedPair
from terdnet_ros.alignment.tokens import follow_tokens
from terdnet_ros.detection.postprocess import Hysteresis, Scores, find_change
from terdnet_ros.frames import Array, Region, image_size, resized, resized_mask
from terdnet_ros.geometry.warp import RemapGrid, warp_onto, with_stand_in
from terdnet_ros.runtime.engine import Encoded, Engine


@dataclass(frozen=True)
class VerificationTuning:
    """Pixels are those of the working size."""

    crop_tokens: int = 10  # Along the side of a crop.
    max_crops: int = 6  # It bounds the time of a busy frame.
    enlargement: float = 2.5  # Of a crop, unless its candidate is too large for that.
    small_px: int = 32  # Across the largest candidate that gets a crop.
    context: float = 2.5  # A crop's side, in sides of its candidate.
    # The first look sees a small thing only faintly, so its odds count this many times.
    small_odds: float = 8.0
    lone_odds: float = 1 / 8  # For the strip that only a second keyframe shows, in one look.
    slack_px: int = 2  # It also blurs the thing, and may set it this far aside.
    margin_px: int = 32  # Around larger candidates, if one crop is to serve them all.


TUNING = VerificationTuning()


class Crop(NamedTuple):
    window: Region  # A square.
    candidates: list[Region]


@dataclass(frozen=True, eq=False)
class Proposal:
    """What one pass over the whole frame found, and what is to be looked at again."""

    pair: AlignedPair
    encoded: tuple[Encoded, Encoded]  # The keyframe, and the live image in its view.
    scores: Scores  # At the working size.
    crops: list[Crop]  # Around small candidates, the surest first.
    # Where to look again at the working size, for candidates that are too large or too many.
    window: Region | None
    unverified: list[Region]  # Faint candidates, for which no crop was left.


def propose(
    engine: Engine,
    pair: AlignedPair,
    encoded: tuple[Encoded, Encoded],
    scores: Scores,
    rule: Hysteresis,
) -> Proposal:
    faint = _candidates(replace(scores, values=_at_odds(scores.values, TUNING.small_odds)), rule)
    can_crop = engine.spec.input_size is None
    small = [r for r in faint if can_crop and max(r.width, r.height) <= TUNING.small_px]
    # Beyond the camera's own resolution, a crop would only be blurred.
    enlargement = np.clip(len(pair.live.image) / len(scores.values), 1, TUNING.enlargement)
    least = TUNING.crop_tokens * engine.stride / enlargement
    crops = _crops(small, image_size(scores.values), least)[: TUNING.max_crops]
    served = [candidate for crop in crops for candidate in crop.candidates]
    clear = _candidates(scores, rule) if faint else []
    rest = [region for region in clear if not any(own.holds(region) for own in served)]
    side = TUNING.crop_tokens * engine.stride * can_crop
    window = _window_around(rest, image_size(scores.values), side) if rest else None
    unverified = [r for r in small if r not in served and not any(map(r.holds, clear))]
    return Proposal(pair, encoded, scores, crops, window, unverified)


def look_again(engine: Engine, proposal: Proposal, other: AlignedPair | None = None) -> Scores:
    """What both looks show, at the live image's size.

    The first look warped the live image. This one warps the keyframe, by another alignment.
    With `other`, it takes a second keyframe, which also fills the strip that the first never saw.
    """
    pair, scores = proposal.pair, proposal.scores
    grid = pair.alignment.warp.to_keyframe
    if proposal.crops or proposal.window:
        keyframe, live = map(engine.tokens, proposal.encoded)
        if keyframe is not None and live is not None:
            grid = follow_tokens(grid, keyframe, live, pair.alignment.parallax)
    if proposal.window:
        scores = _wide_look(engine, proposal, proposal.window, grid, other)
    valid = scores.valid.copy()
    for region in proposal.unverified:
        valid[region.box] = False
    scores = Scores(scores.values, valid).resized(image_size(pair.live.image))
    for crop in proposal.crops:
        _enlarged_look(engine, proposal, grid, crop, scores.values)
    return scores


def _wide_look(
    engine: Engine, proposal: Proposal, window: Region, grid: RemapGrid, other: AlignedPair | None
) -> Scores:
    pair, first, live = proposal.pair, proposal.scores, proposal.pair.live.working
    before, valid = warp_onto(live, pair.keyframe.working, grid), first.valid
    if other:
        seen, strip = (
            resized_mask(m, image_size(live)) for m in (other.valid, other.valid & ~grid.visible)
        )
        filling = warp_onto(live, other.keyframe.working, other.alignment.warp.to_keyframe)
        before, valid = np.where(seen[..., None], filling, before), valid | strip
    elif np.array_equal(before, pair.keyframe.working):  # A still camera: no warp, so no artefact.
        return first
    box, scores = window.box, Scores(first.values.copy(), first.valid.copy())
    t0, t1 = (np.ascontiguousarray(image[box]) for image in (before, live))
    second = engine.compare(engine.encode(t0, keyframe=True), engine.encode(t1))
    both, alone = np.minimum(first.values[box], second), _at_odds(second, TUNING.lone_odds)
    scores.values[box], scores.valid[box] = np.where(first.valid[box], both, alone), valid[box]
    return scores


def _enlarged_look(
    engine: Engine, proposal: Proposal, grid: RemapGrid, crop: Crop, scores: Array
) -> None:
    """Writes what it finds around the crop's candidates into the full-sized `scores`."""
    pair, first, window = proposal.pair, proposal.scores.values, crop.window
    whole, side = image_size(pair.live.image), TUNING.crop_tokens * engine.stride
    corners = np.add((window.x, window.y), [(0, 0), (window.width, window.height)])
    corners = np.rint(corners * whole / image_size(first)).astype(int)
    (left, top), (right, bottom) = corners[0], np.maximum(corners[1], corners[0] + 1)
    after = resized(pair.live.image[top:bottom, left:right], (side, side))
    part = grid.cropped(corners / whole, side)
    before = with_stand_in(after, part.remap_from_any_size(pair.keyframe.image), part.visible)
    second = engine.compare(engine.encode(before, keyframe=True), engine.encode(after))

    proposed = np.zeros_like(first)
    for candidate in crop.candidates:
        proposed[candidate.box] = _at_odds(first[candidate.box], TUNING.small_odds)
    proposed = cv2.dilate(proposed[window.box], np.ones((2 * TUNING.slack_px + 1,) * 2, np.uint8))
    own = scores[top:bottom, left:right]
    proposed, second = (cv2.resize(values, image_size(own)) for values in (proposed, second))
    np.copyto(own, np.minimum(proposed, second), where=proposed > 0)


def _candidates(scores: Scores, rule: Hysteresis) -> list[Region]:
    """The surest first."""
    regions = find_change(scores, replace(rule, min_region=0)).regions
    return sorted(regions, key=lambda region: -scores.values[region.box].max())


def _crops(candidates: list[Region], size: tuple[int, int], least_px: float) -> list[Crop]:
    crops: list[Crop] = []
    for own in candidates:
        if shared := next(
            (crop for crop in crops[: TUNING.max_crops] if crop.window.holds(own)), None
        ):
            shared.candidates.append(own)
            continue
        wanted = max(least_px, TUNING.context * max(own.width, own.height))
        crops.append(Crop(_square_around(own, min(round(wanted), *size), size), [own]))
    return crops


def _window_around(candidates: list[Region], size: tuple[int, int], side: int) -> Region:
    """A square of that side or the whole image: a runtime compiles for each size that it sees."""
    corners = [[(r.x, r.y), (r.x + r.width - 1, r.y + r.height - 1)] for r in candidates]
    x, y, width, height = cv2.boundingRect(np.array(corners, np.int32).reshape(-1, 2))
    if max(width, height) + 2 * TUNING.margin_px <= side <= min(size):
        return _square_around(Region(x, y, width, height, 0, 0), side, size)
    return Region(0, 0, *size, size[0] * size[1], 0)


def _square_around(region: Region, side: int, size: tuple[int, int]) -> Region:
    centre = np.array([region.x + region.width // 2, region.y + region.height // 2])
    x, y = (centre - side // 2).clip(0, np.subtract(size, side)).tolist()
    return Region(x, y, side, side, side**2, 0)


def _at_odds(scores: Array, factor: float) -> Array:
    return factor * scores / (1 + (factor - 1) * scores)
