"""Scoring a detector on labelled pairs."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

import cv2
import numpy as np

from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import NotAlignedError, UnusableImageError
from terdnet_ros.evaluation.metrics import Counts, Scores, average
from terdnet_ros.frames import Array, Change, resized, size_of
from terdnet_ros.image_files import read_rgb
from terdnet_ros.sources.pairs import LabelledPair

_LOG = logging.getLogger(__name__)
Detect = Callable[[Array, Array], Change]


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
        return Counts.of(self.change.mask, self.change.valid, self.truth, self.ignore)


def by_network_alone(detector: Detector) -> Detect:
    """As the papers score: no alignment, no regions, and every pixel compared."""
    engine = detector.engine

    def detect(t0: Array, t1: Array) -> Change:
        later = engine.shrink(t1)
        earlier = engine.encode(resized(t0, size_of(later)), keyframe=True)
        scores = cv2.resize(engine.compare(earlier, engine.encode(later)), size_of(t1))
        mask = np.uint8(255) * (scores > detector.threshold)
        return Change(mask, np.full_like(mask, 255), (), scores)

    return detect


def try_pair(detect: Detect, pair: LabelledPair) -> Outcome:
    t0, t1 = read_rgb(pair.t0), read_rgb(pair.t1)
    truth, ignore = pair.truth(size_of(t1)), pair.ignored(size_of(t1))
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
