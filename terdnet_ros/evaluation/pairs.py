"""Scoring a detector on labelled pairs."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import InputError, NotAlignedError, UnusableImageError
from terdnet_ros.evaluation.metrics import Counts, Scores, average
from terdnet_ros.frames import Array, Change, size_of
from terdnet_ros.sources.image_files import read_rgb
from terdnet_ros.sources.pairs import LabelledPair, read_mask

_LOG = logging.getLogger(__name__)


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


def try_pair(detector: Detector, pair: LabelledPair) -> Outcome:
    t0, t1 = read_rgb(pair.t0), read_rgb(pair.t1)
    if pair.mask is None:
        raise InputError(f"{pair.t1} has no mask.")
    truth = read_mask(pair.mask, size_of(t1))
    ignore = read_mask(pair.ignore, size_of(t1)) if pair.ignore else None
    try:
        change = detector.detect(t0, t1)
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
