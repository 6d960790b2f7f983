"""Scores of change masks against true ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from terdnet_ros.frames import Array


@dataclass(frozen=True)
class Counts:
    """Pixels of one image."""

    hits: int
    false_alarms: int
    misses: int
    compared: int
    total: int

    @classmethod
    def of(cls, mask: Array, valid: Array, truth: Array, ignore: Array | None = None) -> "Counts":
        """True change in pixels that were not compared counts as missed."""
        scored = np.ones(truth.shape, bool) if ignore is None else ignore == 0
        flagged, changed = (mask > 0) & scored, (truth > 0) & scored
        parts = (flagged & changed, flagged & ~changed, ~flagged & changed, (valid > 0) & scored)
        return cls(*(int(np.count_nonzero(part)) for part in (*parts, scored)))


@dataclass(frozen=True)
class Scores:
    """Percentages. F1 and IoU are None where nothing truly changed."""

    images: int
    f1: float | None  # Of each image that has a true change, averaged.
    pooled_f1: float | None  # Of all pixels together, as are the next two.
    change_iou: float | None
    miou: float | None  # The mean of the changed and the static class's IoU.
    flagged: float
    compared: float


def score(images: Sequence[Counts]) -> Scores:
    def f1(group: Sequence[Counts]) -> float:
        hits = 2 * sum(counts.hits for counts in group)
        return 100 * hits / (hits + sum(counts.false_alarms + counts.misses for counts in group))

    changed = [counts for counts in images if counts.hits + counts.misses]
    hits, total = (sum(getattr(counts, name) for counts in images) for name in ("hits", "total"))
    errors = sum(counts.false_alarms + counts.misses for counts in images)
    change_iou = 100 * hits / max(hits + errors, 1)
    static_iou = 100 * (1 - errors / max(total - hits, 1))
    return Scores(
        images=len(images),
        f1=float(np.mean([f1([counts]) for counts in changed])) if changed else None,
        pooled_f1=f1(images) if changed else None,
        change_iou=change_iou if changed else None,
        miou=(change_iou + static_iou) / 2 if changed else None,
        flagged=100 * float(np.mean([(c.hits + c.false_alarms) / max(c.total, 1) for c in images])),
        compared=100 * float(np.mean([c.compared / max(c.total, 1) for c in images])),
    )


def average(sets: Sequence[Scores]) -> Scores:
    """Each set counts the same, whatever its size."""

    def mean(values: list[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return float(np.mean(known)) if known else None

    return Scores(
        images=sum(scores.images for scores in sets),
        f1=mean([scores.f1 for scores in sets]),
        pooled_f1=mean([scores.pooled_f1 for scores in sets]),
        change_iou=mean([scores.change_iou for scores in sets]),
        miou=mean([scores.miou for scores in sets]),
        flagged=float(np.mean([scores.flagged for scores in sets])),
        compared=float(np.mean([scores.compared for scores in sets])),
    )
