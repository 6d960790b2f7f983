"""Scoring a detector on labelled pairs."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath

from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import InputError, NotAlignedError, UnusableImageError
from terdnet_ros.evaluation.metrics import Counts, Scores, average
from terdnet_ros.frames import Change, size_of
from terdnet_ros.sources.image_files import read_rgb
from terdnet_ros.sources.pairs import LabelledPair, read_mask

_LOG = logging.getLogger(__name__)


def count_pair(detector: Detector, pair: LabelledPair) -> Counts:
    t1 = read_rgb(pair.t1)
    if pair.mask is None:
        raise InputError(f"{pair.t1} has no mask.")
    truth = read_mask(pair.mask, size_of(t1))
    ignore = read_mask(pair.ignore, size_of(t1)) if pair.ignore else None
    try:
        change = detector.detect(read_rgb(pair.t0), t1)
    except (NotAlignedError, UnusableImageError) as error:
        _LOG.warning("%s was not compared: %s", pair.t1, error)
        change = Change.unseen(t1)
    return Counts.of(change.mask, change.valid, truth, ignore)


def with_group_averages(sets: Mapping[str, Scores]) -> dict[str, Scores]:
    """Add a row for each folder that holds sets."""
    groups = defaultdict(list)
    for name, scores in sets.items():
        groups[str(PurePosixPath(name).parent)].append(scores)
    averages = {name: average(group) for name, group in groups.items() if name not in sets}
    return dict(sorted({**sets, **averages}.items()))
