"""Choosing the threshold, and whether an adapted model is the better one."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

from terdnet_ros.adaptation.trials import Rates

MAX_RECALL_LOSS = 2.0  # Points.
THRESHOLDS = [step / 1000 for step in (*range(500, 950, 10), *range(950, 1000))]


def choose_threshold(
    rates_at: Callable[[float], Rates], own: float, recall: float, false_alarms: float
) -> float:
    """The lowest that meets `false_alarms`, unless that costs too much of the earlier `recall`.

    It goes below the model's `own` only to win back recall.
    """
    rates_at = cache(rates_at)

    def first(holds: Callable[[Rates], bool]) -> int:
        return bisect_left(THRESHOLDS, True, key=lambda threshold: holds(rates_at(threshold)))

    def last_that_finds(share: float) -> float:
        return THRESHOLDS[max(first(lambda rates: rates.recall < share) - 1, 0)]

    quiet = [*THRESHOLDS, 1.0][first(lambda rates: rates.false_alarms <= false_alarms)]
    lowest = min(own, last_that_finds(recall))
    # Half the allowance is left for the difference between these frames and others.
    return min(max(quiet, lowest), last_that_finds(recall - MAX_RECALL_LOSS / 2))


def is_better(after: Rates, before: Rates) -> bool:
    """Only fewer false alarms count: made-up objects are too weak a proof of better recall."""
    keeps_recall = after.recall >= before.recall - MAX_RECALL_LOSS
    return keeps_recall and after.false_alarms < before.false_alarms
