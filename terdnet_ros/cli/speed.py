"""terdnet bench and terdnet export."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from terdnet_ros.cli.options import AsJson, MaskPolarity, refuse_existing, with_settings
from terdnet_ros.cli.output import print_table, progress
from terdnet_ros.config import Config
from terdnet_ros.sources.datasets import for_scoring, labelled_sets
from terdnet_ros.stages import STAGES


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
    ratios = [stock and stock / run.frame.p50 for run in runs]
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
            ("times faster", *ratios),
            ("F1, route", *(run.route_f1 for run in runs)),
            *([("F1, pairs", *(run.pairs_f1 for run in runs))] if pairs else []),
            ("start-up, s", *(run.start_up_seconds for run in runs)),
            ("peak MB", *(round(run.peak_megabytes) for run in runs)),
        ],
    )
    if stock:
        print(f"Stock SAM, two float32 passes at 1024 px: {stock:.0f} ms.")


@with_settings(["model", "encoder_weights"])
def export(
    out: Annotated[Path, typer.Option(help="A new folder for encoder.onnx and decoder.onnx.")],
    config: Config,
    int8: Annotated[bool, typer.Option("--int8", help="For CPUs; float32 otherwise.")] = False,
) -> None:
    """Write a model as ONNX for images of any shape, and check it against torch."""
    if not out.is_dir() or any(out.iterdir()):  # An empty folder may be filled.
        refuse_existing(out)
    from terdnet_ros.runtime.compiled import exporting
    from terdnet_ros.runtime.parity import departure_from_torch

    out.parent.mkdir(parents=True, exist_ok=True)
    with exporting(out.resolve(), config, int8=int8) as unchecked:
        departure = departure_from_torch(unchecked, config)
    print(f"{out}: its scores differ from torch's by {departure:.1g} on average.")
