"""terdnet eval, robustness, simulate and bench."""

import json
import logging
from collections import defaultdict
from contextlib import closing
from dataclasses import asdict, astuple
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from terdnet_ros.cli.options import (
    AsJson,
    Fold,
    Folder,
    MaskPolarity,
    print_table,
    progress,
    with_settings,
)
from terdnet_ros.config import Config, ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.datasets import for_scoring, labelled_sets
from terdnet_ros.evaluation.metrics import score
from terdnet_ros.evaluation.pairs import Gallery, by_network_alone, try_pair, with_group_averages
from terdnet_ros.evaluation.robustness_cases import SETTINGS, RobustnessConfig
from terdnet_ros.simulation.plan import RoutePlan
from terdnet_ros.timing import STAGES

_LOG = logging.getLogger(__name__)


@with_settings(ModelConfig.model_fields)
def evaluate(
    dataset: Folder,
    config: Config,
    out: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="Folder for scores.json and gallery.html."),
    ] = None,
    worst: Annotated[int, typer.Option(min=1, help="Pairs of each set in the gallery.")] = 5,
    split: Annotated[
        Literal["train", "test", "all"] | None, typer.Option(show_default="test, if there is one")
    ] = None,
    fold: Fold = None,
    polarity: MaskPolarity = None,
    plain: Annotated[
        bool, typer.Option("--plain", help="The network alone, as in the papers.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Score a model on a benchmark, or on every folder under DATASET with t0/, t1/ and mask/."""
    sets = labelled_sets(dataset, polarity=polarity)
    if split != "all":
        sets = for_scoring(sets, split, fold)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    detector, gallery, counts = Detector(config), Gallery(worst), defaultdict(list)
    detect = by_network_alone(detector) if plain else detector.detect
    for name, pair in progress([(n, p) for n, pairs in sets.items() for p in pairs], "Scoring"):
        outcome = try_pair(detect, pair)
        counts[name].append(outcome.counts)
        if out:
            gallery.offer(name, outcome)
    scores = with_group_averages({name: score(images) for name, images in counts.items()})
    text = json.dumps({name: asdict(row) for name, row in scores.items()}, indent=2)
    if as_json:
        print(text)
    else:
        headers = ("set", "pairs", "F1", "pooled F1", "change IoU", "mIoU", "flagged", "compared")
        print_table(headers, [(name, *astuple(row)) for name, row in scores.items()])
    if out:
        (out / "scores.json").write_text(text + "\n")
        gallery.write(out / "gallery.html", config.model)
        _LOG.info("The worst pairs are in %s", out / "gallery.html")


@with_settings([name for name in SETTINGS if name != "dataset"], RobustnessConfig)
def robustness(
    dataset: Annotated[Path, typer.Argument(exists=True, help="A bag, or a folder of pairs.")],
    config: RobustnessConfig,
) -> None:
    """Misalign t0 on purpose, and measure how much of the F1 is kept."""
    from terdnet_ros.evaluation.robustness import (
        Trial,
        as_markdown,
        check_retention,
        local_subjects,
        run_scenario,
    )
    from terdnet_ros.evaluation.robustness_cases import load_cases

    cases = load_cases(config.model_copy(update={"dataset": dataset}))
    with local_subjects(config) as subjects:
        rows = run_scenario(config, progress(cases, "Testing"), Trial(subjects, config.pixels))
    print(f"{as_markdown(rows)}\nResults: {config.out}")
    check_retention(rows, config.min_retention)


@with_settings(RoutePlan.model_fields, RoutePlan)
def simulate(
    out: Annotated[Path, typer.Argument(help="The bag's folder, which must not exist.")],
    config: RoutePlan,
) -> None:
    """Render two laps of a made-up site into a bag, with true masks and object positions."""
    if out.exists():
        raise InputError(f"{out} exists. Remove it, or choose another folder.")
    from terdnet_ros.simulation.route import Route

    with closing(Route(config)) as route:
        route.write(out, partial(progress, label="Rendering"))
    frames = route.frames_per_lap
    print(f"{out}: two laps of {frames} frames; the second starts at {route.seconds(frames)} s")


@with_settings(["model", "device", "runtime", "precision", "encoder_weights", "resolution"])
def bench(
    config: Config,
    width: Annotated[int, typer.Option(min=160, max=8192)] = 640,
    height: Annotated[int, typer.Option(min=120, max=8192)] = 480,
    frames: Annotated[int, typer.Option(min=2, max=1000, help="They are 0.1 m apart.")] = 30,
    pairs: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="Score on these pairs too.")
    ] = None,
    polarity: MaskPolarity = None,
    paper_size: Annotated[bool, typer.Option(help="Also work at 1024x1024.")] = False,
    baseline: Annotated[bool, typer.Option(help="Time the paper's two stock SAM passes.")] = True,
    as_json: AsJson = False,
) -> None:
    """Time whole frames on a moving route, by stage, beside the paper's pipeline."""
    from terdnet_ros.evaluation.benchmark import Case, cases, measure, stock_pair

    sets = for_scoring(labelled_sets(pairs, polarity=polarity), None, None) if pairs else None
    usual = Case("as set", config, (width, height), frames, sets)
    runs = [measure(c) for c in progress(list(cases(usual, paper_size=paper_size)), "Timing")]
    stock = stock_pair(config) if baseline else None
    ratios = [stock and stock / run.frame.mean for run in runs]
    if as_json:
        listed = [asdict(run) | {"times_faster": r} for run, r in zip(runs, ratios, strict=True)]
        setup = {"model": config.model, "size": usual.size, "stock_pair_ms": stock}
        print(json.dumps(setup | {"runs": listed}, indent=2))
        return
    print(f"{config.model} on {runs[0].device}, {width}x{height}")
    spreads = {str(name): [run.stages[name] for run in runs] for name in STAGES}
    spreads["whole frame"] = [run.frame for run in runs]
    spreads["new keyframe"] = [run.frame_at_new_keyframe for run in runs]
    print_table(
        ("ms, p50/p95", *(run.name for run in runs)),
        [
            *((name, *(f"{s.p50:.1f}/{s.p95:.1f}" for s in row)) for name, row in spreads.items()),
            ("whole frame, mean", *(run.frame.mean for run in runs)),
            ("times faster", *ratios),
            ("the same, quiet frame", *(stock and stock / run.frame.p50 for run in runs)),
            ("F1, route", *(run.route_f1 for run in runs)),
            *([("F1, pairs", *(run.pairs_f1 for run in runs))] if pairs else []),
            ("start-up, s", *(run.start_up_seconds for run in runs)),
            ("peak MB", *(round(run.peak_megabytes) for run in runs)),
        ],
    )
    if stock:
        print(f"Stock SAM, two float32 passes at 1024 px: {stock:.0f} ms.")
