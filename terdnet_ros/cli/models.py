"""terdnet models, import, export, train, ablate and adapt."""

import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from terdnet_ros.cli.options import (
    AsJson,
    Fold,
    Folder,
    MaskPolarity,
    print_table,
    progress,
    progress_bar,
    refuse_existing,
    with_settings,
)
from terdnet_ros.cli.patrol import End, Start
from terdnet_ros.config import Config, EventConfig, NodeConfig, read_settings, validated
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.datasets import labelled_sets
from terdnet_ros.files import expanded
from terdnet_ros.frames import NANOSECONDS
from terdnet_ros.inputs.bag import Bag
from terdnet_ros.inputs.bag_topics import resolve_topics
from terdnet_ros.inputs.recording import bag_frames
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.models.catalogue import names
from terdnet_ros.training.material import open_data
from terdnet_ros.training.recipe import AdaptConfig, Recipe

if TYPE_CHECKING:
    from terdnet_ros.training.distributed import ProcessGroup

    pass

RecipeFile = Annotated[Path | None, typer.Option(help="YAML; see docs/training.md.")]

if TYPE_CHECKING:
    from terdnet_ros.training.adaptation import Report
    from terdnet_ros.training.distributed import ProcessGroup

_UNUSED = (
    "mode",
    "keyframe_distance",
    "keyframe_angle",
    "appearance",
    *EventConfig.model_fields,
    *NodeConfig.model_fields,
)


@with_settings(["model", "encoder_weights"])
def export(
    out: Annotated[Path, typer.Option(help="A new folder for encoder.onnx and decoder.onnx.")],
    config: Config,
    int8: Annotated[bool, typer.Option("--int8", help="For CPUs; float32 otherwise.")] = False,
) -> None:
    """Write a model as ONNX for images of any shape, and check it against torch."""
    if not out.is_dir() or any(out.iterdir()):  # An empty folder may be filled.
        refuse_existing(out)
    from terdnet_ros.runtime.export import departure_from_torch
    from terdnet_ros.runtime.loading import exporting

    out.parent.mkdir(parents=True, exist_ok=True)
    with exporting(out.resolve(), config, int8=int8) as unchecked:
        departure = departure_from_torch(unchecked, config)
    print(f"{out}: its scores differ from torch's by {departure:.1g} on average.")


def models(as_json: AsJson = False) -> None:
    """List the networks, with their parameters and editing."""
    from terdnet_ros.models.statistics import entry_for

    entries = [entry_for(name) for name in progress(names(), "Counting")]
    if as_json:
        print(json.dumps([asdict(entry) for entry in entries], indent=2))
        return
    print_table(
        ("", "M params", "trained", "size", "GFLOP", "a frame", "ships"),
        [
            (
                entry.name,
                *(f"{count / 1e6:.2f}" for count in (entry.parameters, entry.trained_parameters)),
                "{}x{}".format(*entry.size),
                *(count / 1e9 for count in (entry.operations, entry.operations_a_frame)),
                "yes" if entry.weights else "",
            )
            for entry in entries
        ],
    )


@with_settings(["encoder_weights"])
def import_checkpoint(
    checkpoint: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A .pth file.")],
    out: Annotated[Path, typer.Option(dir_okay=False, help="The weights file to write.")],
    config: Config,
    size: Annotated[int | None, typer.Option(help="The side of its training images.")] = None,
    iterations: Annotated[int | None, typer.Option(help="TERDNet's, if not in the file.")] = None,
    chva: Annotated[bool | None, typer.Option(help="Whether TANet had --refinement.")] = None,
    groups: Annotated[int, typer.Option(help="TANet's --attn-groups.")] = 4,
) -> None:
    """Turn a checkpoint from TERDNet's or DR-TANet's own code into a weights file."""
    refuse_existing(out)
    from terdnet_ros.models import importing
    from terdnet_ros.models.weights import save_weights

    options = {"size": size, "iterations": iterations, "chva": chva, "groups": groups}
    told = {name: value for name, value in options.items() if value is not None}
    spec, tensors = importing.import_checkpoint(checkpoint, told, config.encoder_weights)
    out.parent.mkdir(parents=True, exist_ok=True)
    save_weights(out, spec, tensors, exact=True)
    print(f"{out}: {spec.architecture}")


@with_settings(["device", "encoder_weights"])
def train(
    data: Folder,
    out: Annotated[Path, typer.Option(dir_okay=False, help="The weights file to write.")],
    config: Config,
    recipe: RecipeFile = None,
    model: Annotated[str, typer.Option(help="A network's name, in place of the recipe's.")] = "",
    fold: Fold = None,
    polarity: MaskPolarity = None,
    work: Annotated[
        Path | None,
        typer.Option(help="Folder for features, logs and the checkpoint.", show_default="OUT.work"),
    ] = None,
    start_from: Annotated[Path | None, typer.Option(help="A weights file to fine-tune.")] = None,
) -> None:
    """Train on DATA's labelled pairs, or on changes made up from its photos. Rerun to resume."""
    refuse_existing(out)
    settings = _recipe(recipe, architecture=model or None, fold=fold)
    opened = open_data(data, settings, polarity)
    out.parent.mkdir(parents=True, exist_ok=True)
    from terdnet_ros.training.trainer import Trainer

    with _processes(config) as processes:
        trainer = Trainer(
            settings, work or out.with_suffix(".work"), processes, config.encoder_weights
        )
        if start_from:
            trainer.start_from(start_from)
        f1 = 100 * trainer.run(opened, out, progress).training["validation_f1"]
        if processes.leads:
            print(f"{out}: pooled F1 {f1:.1f} on the validation split")


@with_settings(["device", "encoder_weights"])
def ablate(
    tables: Annotated[str, typer.Argument(help="One, or several with commas: main, fusion, gru …")],
    data: Folder,
    out: Annotated[Path, typer.Option(file_okay=False, help="Folder for weights and table.json.")],
    config: Config,
    recipe: RecipeFile = None,
    test: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="Score on these pairs.")
    ] = None,
    polarity: MaskPolarity = None,
    as_json: AsJson = False,
) -> None:
    """Train and score the rows of a paper's table, and print them beside the paper's figures."""
    settings = _recipe(recipe)
    opened = open_data(data, settings, polarity)
    tests = labelled_sets(test, polarity=polarity) if test else None
    from terdnet_ros.training.ablation import Ablation

    with _processes(config) as processes:
        ablation = Ablation(settings, opened, tests, out, processes, config, progress)
        lines = list(ablation.run(tables.split(",")))
    if not processes.leads:
        return
    text = json.dumps([asdict(line) for line in lines], indent=2)
    (out / "table.json").write_text(text + "\n")
    if as_json:
        print(text)
        return
    print_table(
        ("", "set", "our F1", "our mIoU", "the paper's"),
        [(n.row, n.set, n.scores.f1, n.scores.miou, n.paper_in_words) for n in lines],
    )


def _recipe(path: Path | None, **options: Any) -> Recipe:
    given = {name: value for name, value in options.items() if value is not None}
    return validated(Recipe, (read_settings(path) if path else {}) | given)


@contextmanager
def _processes(config: Config) -> "Iterator[ProcessGroup]":
    from terdnet_ros.training.distributed import joined

    with joined(config.device) as processes:
        if not processes.leads:
            logging.getLogger("terdnet_ros").setLevel(logging.WARNING)
        yield processes


@with_settings([name for name in AdaptConfig.model_fields if name not in _UNUSED], AdaptConfig)
def adapt(
    out: Annotated[Path, typer.Option(dir_okay=False, help="The weights file to write.")],
    config: AdaptConfig,
    unchanged: Annotated[
        Path | None, typer.Option(help="A bag of a later lap on which nothing had changed.")
    ] = None,
    start: Start = 0,
    end: End = None,
) -> None:
    """Fine-tune a model on a map's own images, so that it raises fewer false alarms there."""
    if out.exists() and out.resolve() != expanded(config.model).resolve():
        raise InputError(
            f"{out} exists. Give it as --model to improve it, or choose another --out."
        )
    config = config.model_copy(update={"mode": "detect"})
    with ExitStack() as stack:
        keyframes = stack.enter_context(closing(KeyframeMap(config)))
        bag = stack.enter_context(Bag(unchanged)) if unchanged else None
        config = resolve_topics(bag, config) if bag else config
        out.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=out.parent).close()  # Fails now, rather than after the work.
        from terdnet_ros.training.adaptation import MAX_PAIRS, Adapter, SitePairs

        adapter = Adapter(config, stack.enter_context(progress_bar("Adapting")))
        site = SitePairs(keyframes, config, adapter.shrink)
        if bag:
            seconds = min((bag.end - bag.start) / NANOSECONDS, end or np.inf) - start
            pairs = site.from_lap(bag_frames(bag, config, start, end, max(seconds, 0) / MAX_PAIRS))
        else:
            rng = np.random.default_rng(0)
            pairs = site.from_neighbours(rng, rng.permutation(keyframes.store.poses()[0]).tolist())
        report = adapter.run(pairs, out)
    _print(report, config, out)


def _print(report: "Report", config: AdaptConfig, out: Path) -> None:
    training, calibration, test = report.pairs
    print(f"Trained on {training} frames, and set the threshold on {calibration} more.")
    print_table(
        (f"On {test} other frames", "before", "after"),
        [
            ("unchanged pixels flagged, %", *(f"{r.false_alarms:.3f}" for r in report.rates)),
            ("unchanged frames with an alarm, %", *(r.alarmed_frames for r in report.rates)),
            ("recall of pasted objects, %", *(r.recall for r in report.rates)),
            ("threshold", *(f"{threshold:g}" for threshold in report.thresholds)),
        ],
    )
    if not report.kept:
        print(f"That is no gain, so {out} holds the model as it was.")
        return
    if report.rates[1].false_alarms > config.false_alarms:
        print(f"That is still over {config.false_alarms:g}%; a higher threshold costs recall.")
    print(f"Wrote {out}. Give its path as the setting `model`.")
