"""Whether a thing has appeared or disappeared."""

from collections.abc import Sequence

import cv2
import numpy as np

from terdnet_ros.events.look import Sighting
from terdnet_ros.frames import Array, Kind, size_of

_ONE_SIDED = 0.5  # Three pixels in four.
_DECIDED = 0.1
_LEVELS = 8
_RING = np.ones((13, 13), np.uint8)


def kind_of(sightings: Sequence[Sighting]) -> Kind:
    nearer = np.concatenate([s.look.nearer[s.inside] for s in sightings])
    if np.mean(nearer != 0) > 0.5:
        lean = nearer[nearer != 0].mean() / _ONE_SIDED
    else:
        lean = np.mean([_stands_out_more_now(sighting) for sighting in sightings]) / _DECIDED
    return Kind.APPEARED if lean > 1 else Kind.DISAPPEARED if lean < -1 else Kind.CHANGED


def is_measured(sighting: Sighting) -> bool:
    """Whether the look's depth is that of the thing, and not of what lies behind it."""
    look = sighting.look
    return look.depth is not None and not (look.blind_to and kind_of([sighting]) is look.blind_to)


def colour_of(sighting: Sighting, kind: Kind) -> Array:
    """The thing's mean RGB over the whole image's, which the light changes little."""
    image = sighting.look.pair.before if kind is Kind.DISAPPEARED else sighting.look.pair.after
    return np.add(cv2.mean(image, _in_keyframe(sighting))[:3], 1) / np.add(cv2.mean(image)[:3], 1)


def _in_keyframe(sighting: Sighting) -> Array:
    pair = sighting.look.pair
    lookup = pair.warp.to_live.resized(size_of(pair.before), sighting.look.view.size)
    return (lookup.fetch(np.uint8(255) * sighting.inside) > 127).view(np.uint8)


def _stands_out_more_now(sighting: Sighting) -> float:
    """Where the thing is absent, the background runs on through its outline."""
    look, label = sighting
    if label not in look.leanings:
        inside = _in_keyframe(sighting)
        ring = cv2.dilate(inside, _RING) - inside
        now, then = (_unlikeness(i, inside, ring) for i in (look.pair.after, look.pair.before))
        look.leanings[label] = now - then
    return look.leanings[label]


def _unlikeness(image: Array, inside: Array, ring: Array) -> float:
    """Of the colours of two areas, from 0 to 1."""
    levelled = cv2.transform(image, np.diag(128 / np.add(cv2.mean(image)[:3], 1)))
    own, around = (
        cv2.calcHist([levelled], [0, 1, 2], mask, [_LEVELS] * 3, [0, 256] * 3)
        for mask in (inside, ring)
    )
    return cv2.compareHist(own, around, cv2.HISTCMP_BHATTACHARYYA)
