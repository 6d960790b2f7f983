"""The test's two pictures."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from terdnet_ros.detection.overlay import draw_overlay
from terdnet_ros.frames import Array
from terdnet_ros.robustness.perturbation import KINDS, PAPER_SIDE
from terdnet_ros.robustness.table import Row
from terdnet_ros.robustness.trial import Outcome

_LABELS = {True: "alignment on", False: "alignment off"}
_PANEL_INCHES = 2.4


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
