"""From the outcomes of all cases to a score for each perturbation."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import mean

from terdnet_ros.evaluation.metrics import Counts
from terdnet_ros.robustness.cases import Case
from terdnet_ros.robustness.perturbation import Perturbation
from terdnet_ros.robustness.trial import Outcome


@dataclass(frozen=True)
class Row:
    kind: str
    pixels: int
    aligned: bool
    f1: float  # Percent.
    retention: float  # A fraction of the unperturbed F1.


class Table:
    """F1 is taken for each image, then averaged over a set and over the sets."""

    def __init__(self) -> None:
        self.sets: dict[str, dict[tuple[Perturbation, bool], list[float]]] = {}
        self.is_labelled = False

    def add(self, case: Case, outcomes: Iterable[Outcome]) -> None:
        self.is_labelled = case.truth is not None
        scores = self.sets.setdefault(case.set_name, defaultdict(list))
        for outcome in outcomes:
            scores[outcome.perturbation, outcome.aligned].append(_f1(outcome.counts))

    def rows(self, set_name: str | None = None) -> list[Row]:
        sets = [scores for name, scores in self.sets.items() if set_name in (None, name)]
        f1 = {key: mean(mean(scores[key]) for scores in sets) for key in sets[0]}
        rows = []
        for (perturbation, aligned), own in f1.items():
            unperturbed = f1[Perturbation(), aligned]
            retention = own / unperturbed if unperturbed else 0.0
            kind, pixels = perturbation.kind, perturbation.pixels
            rows.append(Row(kind, pixels, aligned, round(own, 2), round(retention, 4)))
        return rows


def _f1(counts: Counts) -> float:
    """With nothing to find, only a frame that was compared and stayed quiet is right."""
    if counts.hits + counts.misses:
        return counts.f1
    return 100.0 if counts.compared and not counts.false_alarms else 0.0
