"""Scoring a detector on labelled pairs, and showing the worst of them."""

import logging
from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import cv2
import numpy as np

from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import NotAlignedError, UnusableImageError
from terdnet_ros.evaluation.metrics import Counts, Scores, average, score
from terdnet_ros.frames import Array, Change, image_size, resized
from terdnet_ros.images import read_rgb
from terdnet_ros.inputs.pairs import LabelledPair
from terdnet_ros.mapping.database import jpeg
from terdnet_ros.pages import write_page

_LOG = logging.getLogger(__name__)
Detect = Callable[[Array, Array], Change]

_LONGEST_SIDE = 640
# They stay apart for readers who confuse red and green.
_TINTS = {"found": (0, 200, 140), "false alarm": (255, 90, 0), "missed": (60, 110, 255)}
_UNCHANGED_FLOOR = 0.01  # Of the image. It ranks unchanged pairs by the area flagged.


@dataclass(frozen=True, eq=False)
class Outcome:
    name: str
    t0: Array
    t1: Array
    truth: Array
    ignore: Array | None
    change: Change

    @cached_property
    def counts(self) -> Counts:
        return Counts.from_masks(self.change.mask, self.change.valid, self.truth, self.ignore)


def by_network_alone(detector: Detector) -> Detect:
    """As the papers score: no alignment, no regions, and every pixel compared."""
    engine = detector.engine

    def detect(t0: Array, t1: Array) -> Change:
        later = engine.shrink(t1)
        earlier = engine.encode(resized(t0, image_size(later)), keyframe=True)
        scores = cv2.resize(engine.compare(earlier, engine.encode(later)), image_size(t1))
        mask = np.uint8(255) * (scores > detector.hysteresis.threshold)
        return Change(mask, np.full_like(mask, 255), (), scores)

    return detect


def try_pair(detect: Detect, pair: LabelledPair) -> Outcome:
    t0, t1 = read_rgb(pair.t0), read_rgb(pair.t1)
    truth, ignore = pair.truth(image_size(t1)), pair.ignored(image_size(t1))
    try:
        change = detect(t0, t1)
    except (NotAlignedError, UnusableImageError) as error:
        _LOG.warning("%s was not compared: %s", pair.t1, error)
        change = Change.unseen(t1)
    return Outcome(pair.t1.name, t0, t1, truth, ignore, change)


def with_group_averages(sets: Mapping[str, Scores]) -> dict[str, Scores]:
    """Add a row for each folder that holds sets."""
    groups = defaultdict(list)
    for name, scores in sets.items():
        groups[str(PurePosixPath(name).parent)].append(scores)
    averages = {name: average(group) for name, group in groups.items() if name not in sets}
    return dict(sorted({**sets, **averages}.items()))


class _Entry(NamedTuple):
    merit: float
    name: str
    scores: Scores
    pictures: dict[str, bytes]


class Gallery:
    """Holds only the worst few of each set, however many it is offered."""

    def __init__(self, worst: int) -> None:
        self._worst = worst
        self._sets: dict[str, list[_Entry]] = defaultdict(list)

    def offer(self, set_name: str, outcome: Outcome) -> None:
        counts, entries = outcome.counts, self._sets[set_name]
        right = 2 * counts.hits + _UNCHANGED_FLOOR * counts.total + 1
        merit = right / (right + counts.false_alarms + counts.misses) if counts.compared else 0
        if len(entries) < self._worst or merit < entries[-1].merit:
            images = {"before": outcome.t0, "after": outcome.t1, "errors": _errors(outcome)}
            pictures = {label: _as_jpeg(image) for label, image in images.items()}
            insort(entries, _Entry(merit, outcome.name, score([counts]), pictures))
            del entries[self._worst :]

    def write(self, path: Path, model: str) -> None:
        write_page(path, "evaluation/gallery.html", model=model, sets=self._sets, tints=_TINTS)


def _errors(outcome: Outcome) -> Array:
    image, flagged, truth = outcome.t1.copy(), outcome.change.mask > 0, outcome.truth
    scored = np.ones_like(truth) if outcome.ignore is None else ~outcome.ignore
    image[(outcome.change.valid == 0) | ~scored] //= 3
    kinds = (flagged & truth, flagged & ~truth, ~flagged & truth)
    for kind, tint in zip(kinds, _TINTS.values(), strict=True):
        image[kind & scored] = 0.4 * image[kind & scored] + 0.6 * np.array(tint)
    return image


def _as_jpeg(image: Array) -> bytes:
    scale = min(_LONGEST_SIDE / max(image_size(image)), 1)
    width, height = (max(round(side * scale), 1) for side in image_size(image))
    return jpeg(resized(image, (width, height)), quality=85)
