"""Scores of change masks against true ones."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from terdnet_ros.frames import Array, Change

_BINS = 100


@dataclass(frozen=True)
class Counts:
    """Pixels of one image."""

    hits: int
    false_alarms: int
    misses: int
    compared: int
    total: int

    @classmethod
    def from_masks(
        cls, mask: Array, valid: Array, truth: Array, ignore: Array | None = None
    ) -> "Counts":
        """True change in pixels that were not compared counts as missed."""
        scored = np.ones(truth.shape, bool) if ignore is None else ignore == 0
        flagged, changed = (mask > 0) & scored, (truth > 0) & scored
        parts = (flagged & changed, flagged & ~changed, ~flagged & changed, (valid > 0) & scored)
        return cls(*(int(np.count_nonzero(part)) for part in (*parts, scored)))

    @property
    def errors(self) -> int:
        return self.false_alarms + self.misses

    @property
    def f1(self) -> float:
        return 200 * self.hits / max(2 * self.hits + self.errors, 1)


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
    changed = [counts for counts in images if counts.hits + counts.misses]
    pooled = Counts(*np.sum([astuple(counts) for counts in images], axis=0).tolist())
    change_iou = 100 * pooled.hits / max(pooled.hits + pooled.errors, 1)
    static_iou = 100 * (1 - pooled.errors / max(pooled.total - pooled.hits, 1))
    return Scores(
        images=len(images),
        f1=float(np.mean([counts.f1 for counts in changed])) if changed else None,
        pooled_f1=pooled.f1 if changed else None,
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


class Curve:
    def __init__(self) -> None:
        self._counts = np.zeros((2, _BINS), np.int64)  # Unchanged pixels, and changed ones.

    def add(self, change: Change, truth: Array) -> None:
        """A pixel that was not compared scores 0. A mask without scores is its own score."""
        scores = change.mask / 255 if change.scores is None else change.scores * (change.valid > 0)
        bins = (scores * _BINS).astype(np.uint8).clip(max=_BINS - 1) + np.uint8(_BINS) * truth
        self._counts += np.bincount(bins.ravel(), minlength=2 * _BINS).reshape(2, _BINS)

    def points(self) -> list[dict[str, float]]:
        """In percent. Cuts that flag the same pixels are given once."""
        false, true = self._counts[:, ::-1].cumsum(axis=1)[:, ::-1].tolist()
        cuts = [cut for cut in range(1, _BINS) if true[0] and self._counts[:, cut].any()]
        return [
            {
                "score": cut / _BINS,
                "precision": 100 * true[cut] / (true[cut] + false[cut]),
                "recall": 100 * true[cut] / true[0],
            }
            for cut in cuts
        ]
