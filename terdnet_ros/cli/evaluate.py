"""terdnet train and eval."""

import json
import logging
from collections import defaultdict
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Annotated

import typer

from terdnet_ros.cli.options import AsJson, with_settings
from terdnet_ros.cli.output import print_table, progress
from terdnet_ros.config import Config, ModelConfig, read_settings, validated
from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.gallery import Gallery
from terdnet_ros.evaluation.metrics import score
from terdnet_ros.evaluation.pairs import try_pair, with_group_averages
from terdnet_ros.sources.pairs import labelled_sets

_LOG = logging.getLogger(__name__)
Folder = Annotated[Path, typer.Argument(exists=True, file_okay=False)]


@with_settings(["device", "encoder_weights"])
def train(
    data: Folder,
    out: Annotated[Path, typer.Option(dir_okay=False, help="The weights file to write.")],
    config: Config,
    recipe: Annotated[Path | None, typer.Option(help="YAML; see docs/training.md.")] = None,
    work: Annotated[
        Path | None,
        typer.Option(help="Folder for features and the checkpoint.", show_default="OUT.work"),
    ] = None,
    start_from: Annotated[Path | None, typer.Option(help="A weights file to fine-tune.")] = None,
) -> None:
    """Train a decoder on synthetic changes made from the photos in DATA. Rerun to resume."""
    from terdnet_ros.models.encoders import pretrained_encoder  # torch takes seconds to load.
    from terdnet_ros.runtime.devices import choose_device
    from terdnet_ros.training.material import Material
    from terdnet_ros.training.recipe import Recipe
    from terdnet_ros.training.trainer import Trainer

    if out.exists():
        raise InputError(f"{out} exists. Remove it, or choose another --out.")
    settings = validated(Recipe, read_settings(recipe) if recipe else {})
    material = Material(data, settings)
    device = choose_device(config.device)
    encoder = pretrained_encoder(settings.architecture.encoder, config.encoder_weights)
    out.parent.mkdir(parents=True, exist_ok=True)
    trainer = Trainer(settings, material, encoder, device, work or out.with_suffix(".work"))
    if start_from:
        trainer.start_from(start_from)
    spec = trainer.run(out, progress)
    f1 = 100 * spec.training["validation_f1"]
    print(f"{out}: pooled F1 {f1:.1f} on synthetic validation scenes")


@with_settings(ModelConfig.model_fields)
def evaluate(
    dataset: Folder,
    config: Config,
    out: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="Folder for scores.json and gallery.html."),
    ] = None,
    worst: Annotated[int, typer.Option(min=1, help="Pairs of each set in the gallery.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Score a model on every folder under DATASET that has t0/, t1/ and mask/."""
    sets = labelled_sets(dataset)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    detector, gallery, counts = Detector(config), Gallery(worst), defaultdict(list)
    for name, pair in progress([(n, p) for n, pairs in sets.items() for p in pairs], "Scoring"):
        outcome = try_pair(detector, pair)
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
