"""The paper's misalignment test: running it, and its tables and figures."""

import csv
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, astuple, dataclass, fields, replace
from itertools import count
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
from matplotlib.figure import Figure

from terdnet_ros.config import Config, ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.detection.overlay import draw_overlay
from terdnet_ros.errors import RetentionError
from terdnet_ros.evaluation.laps import CachingEngine
from terdnet_ros.evaluation.metrics import Counts
from terdnet_ros.evaluation.robustness_cases import (
    KINDS,
    PAPER_SIDE,
    Case,
    Perturbation,
    RobustnessConfig,
)
from terdnet_ros.frames import NANOSECONDS, Array, Change, Frame, Result, image_size
from terdnet_ros.geometry.view import View
from terdnet_ros.geometry.warp import Motion, RemapGrid, expected_plane
from terdnet_ros.patrol import Patrol
from terdnet_ros.runtime.loading import load_engine

Subject = Callable[[Frame], Result]  # A patrol, in this process or behind its topics.
_METRES_APART = 1000

_LABELS = {True: "alignment on", False: "alignment off"}
_PANEL_INCHES = 2.4

_FILES = ("robustness.json", "table.md", "sets.csv", "curves.png", "grid.png")
_SHOWN_SHARE = 0.1  # The grid shows the case whose change is nearest to this share of the image.


def subject_settings(config: ModelConfig, map_path: Path, *, aligned: bool) -> dict[str, Any]:
    """Each t0 is recorded at a place of its own, and found again from wherever t1 was taken."""
    return {
        **config.model_dump(mode="json", include=set(ModelConfig.model_fields), exclude_none=True),
        "alignment": "parallax" if aligned else "none",
        "mode": "auto",
        "map_path": str(map_path),
        "feature_cache": 0.0,
        "max_distance": _METRES_APART / 10,
        "max_angle": 180.0,
    }


@dataclass(frozen=True, eq=False)
class Outcome:
    perturbation: Perturbation
    aligned: bool
    t0: Array
    change: Change
    truth: Array
    counts: Counts


class Trial:
    def __init__(
        self,
        subjects: Mapping[bool, Subject],
        magnitudes: Sequence[int],
        show: Callable[[Array, Array], None] = lambda t0, t1: None,
    ) -> None:
        """`subjects` are keyed by whether they align. `show` gets each t0 and t1 in turn."""
        self._subjects, self._show = subjects, show
        self._perturbations = [Perturbation()]
        self._perturbations += [Perturbation(k, m) for k in KINDS for m in sorted(set(magnitudes))]
        self._places, self._seconds, self._seeds = count(), count(1), count()

    def run(self, case: Case) -> list[Outcome]:
        """True change counts where the views still overlap; a false alarm counts anywhere."""
        seed, t1 = next(self._seeds), case.t1.image
        to_t0, variants = _from_t1_to_t0(case), []
        for perturbation in self._perturbations:
            image, remaining = perturbation.apply(case.t0.image, seed)
            place = next(self._places)
            for subject in self._subjects.values():
                subject(self._at(place, replace(case.t0, image=image)))
            overlap = to_t0.remap(remaining.view(np.uint8), cv2.INTER_NEAREST) > 0
            variants.append((perturbation, image, place, overlap))
        outcomes = []
        truths = {} if case.truth is None else dict.fromkeys(self._subjects, case.truth)
        for perturbation, image, place, overlap in variants:
            self._show(image, t1)
            for aligned, subject in self._subjects.items():
                change = subject(self._at(place, case.t1)).change or Change.unseen(t1)
                truth = truths.setdefault(aligned, change.mask > 0) & overlap
                counts = Counts.from_masks(change.mask, change.valid, truth, case.ignore)
                outcomes.append(Outcome(perturbation, aligned, image, change, truth, counts))
        return outcomes

    def _at(self, place: int, frame: Frame) -> Frame:
        pose = frame.pose.copy()
        pose[2, 3] += _METRES_APART * place
        # Depth is left out, since a perturbed image no longer fits it.
        return Frame(next(self._seconds) * NANOSECONDS, frame.image, pose, frame.camera)


def _from_t1_to_t0(case: Case) -> RemapGrid:
    """By the poses alone, so that alignment cannot shape its own score."""
    t0, t1 = View.from_frame(case.t0), View.from_frame(case.t1)
    plane = expected_plane(t0, t1) or Motion.none(t0, t1)
    grid = RemapGrid.between(t1, t0, plane.inverse())
    return grid.resized(image_size(case.t1.image), image_size(case.t0.image))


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


def draw_curves(path: Path, rows: Sequence[Row], measure: str) -> None:
    figure = Figure((8, 3.4), layout="constrained")
    for kind, axes in zip(KINDS, figure.subplots(1, len(KINDS), sharey=True), strict=True):
        for aligned, label in _LABELS.items():
            line = [r for r in rows if r.aligned == aligned and (r.kind == kind or not r.pixels)]
            axes.plot([r.pixels for r in line], [r.f1 for r in line], "o-", label=label)
        axes.set(title=kind, xlabel=f"pixels of {PAPER_SIDE}", ylim=(0, 102))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel(measure)
    figure.axes[0].legend(loc="lower left")
    figure.savefig(path, dpi=120)


def draw_grid(path: Path, t1: Array, outcomes: Sequence[Outcome], truth_label: str) -> None:
    """A column for each perturbation of one case, as in Figure 4 of the paper."""
    columns = [outcome for outcome in outcomes if outcome.aligned]
    unaligned = [outcome for outcome in outcomes if not outcome.aligned]
    panels = {
        "t0": [outcome.t0 for outcome in columns],
        "t1": [t1] * len(columns),
        truth_label: [outcome.truth for outcome in columns],
        _LABELS[True]: [draw_overlay(t1, outcome.change) for outcome in columns],
        _LABELS[False]: [draw_overlay(t1, outcome.change) for outcome in unaligned],
    }
    height = _PANEL_INCHES * min(max(t1.shape[0] / t1.shape[1], 0.5), 1.5)
    figure = Figure((_PANEL_INCHES * len(columns), height * len(panels)), layout="constrained")
    grid = figure.subplots(len(panels), len(columns), subplot_kw={"xticks": [], "yticks": []})
    for row, (label, images) in zip(grid, panels.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, image in zip(row, images, strict=True):
            axes.imshow(image, cmap="gray", vmin=0, vmax=1)
    for axes, outcome in zip(grid[0], columns, strict=True):
        axes.set_title(str(outcome.perturbation))
    figure.savefig(path, dpi=110)


def run_scenario(config: RobustnessConfig, cases: Iterable[Case], trial: Trial) -> list[Row]:
    config.out.mkdir(parents=True, exist_ok=True)
    listed, tabled, by_set, curves, grid = paths = [config.out / name for name in _FILES]
    for path in paths:  # An earlier run's would pass for this one's.
        path.unlink(missing_ok=True)
    table = Table()

    def run(case: Case) -> tuple[Case, list[Outcome]]:
        outcomes = trial.run(case)
        table.add(case, outcomes)
        return case, outcomes

    shown, outcomes = min(
        map(run, cases), key=lambda ran: abs(ran[1][0].truth.mean() - _SHOWN_SHARE)
    )
    rows = table.rows()
    truth = "truth" if table.is_labelled else "unperturbed mask"
    listed.write_text(json.dumps([asdict(row) for row in rows], indent=2) + "\n")
    tabled.write_text(f"F1 against the {truth}.\n\n{as_markdown(rows)}\n")
    with by_set.open("w", newline="", encoding="utf-8") as file:
        lines = [(name, *astuple(row)) for name in table.sets for row in table.rows(name)]
        csv.writer(file).writerows([("set", *(field.name for field in fields(Row))), *lines])
    draw_curves(curves, rows, f"F1 against the {truth}")
    draw_grid(grid, shown.t1.image, outcomes, truth)
    return rows


def as_markdown(rows: Sequence[Row]) -> str:
    lines = [
        "| Perturbation    | F1, aligned |   Kept | F1, unaligned |   Kept |",
        "|-----------------|------------:|-------:|--------------:|-------:|",
    ]
    aligned, unaligned = ([row for row in rows if row.aligned == kind] for kind in (True, False))
    for on, off in zip(aligned, unaligned, strict=True):
        name = f"{on.kind} {on.pixels}" if on.pixels else on.kind
        lines.append(
            f"| {name:15} | {on.f1:11.1f} | {on.retention:6.1%} "
            f"| {off.f1:13.1f} | {off.retention:6.1%} |"
        )
    return "\n".join(lines)


def check_retention(rows: Iterable[Row], minimum: float) -> None:
    """Only the patrol that aligns is judged; the other is there to be compared with."""
    worst = min((row for row in rows if row.aligned and row.pixels), key=lambda row: row.retention)
    if worst.retention < minimum:
        raise RetentionError(
            f"A {worst.kind} of {worst.pixels} px keeps {worst.retention:.3f} of the F1, "
            f"less than min_retention {minimum}."
        )


@contextmanager
def local_subjects(config: ModelConfig) -> Iterator[dict[bool, Subject]]:
    # Both encode each t0, and the one that does not align encodes the same t1 for each.
    engine = CachingEngine(load_engine(config), images=4)
    with TemporaryDirectory() as folder, ExitStack() as patrols:
        subjects: dict[bool, Subject] = {}
        for aligned in (True, False):
            own = Config(**subject_settings(config, Path(folder, str(aligned)), aligned=aligned))
            subjects[aligned] = patrols.enter_context(Patrol(own, Detector(own, engine))).process
        yield subjects
