"""The whole test: run every case, write the results, and give the verdict."""

import csv
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple, fields

from terdnet_ros.errors import RetentionError
from terdnet_ros.robustness.cases import Case
from terdnet_ros.robustness.figures import draw_curves, draw_grid
from terdnet_ros.robustness.settings import RobustnessConfig
from terdnet_ros.robustness.table import Row, Table
from terdnet_ros.robustness.trial import Outcome, Trial

_FILES = ("robustness.json", "table.md", "sets.csv", "curves.png", "grid.png")
_SHOWN_SHARE = 0.1  # The grid shows the case whose change is nearest to this share of the image.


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
