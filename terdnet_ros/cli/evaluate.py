"""terdnet eval."""

import json
import logging
from collections import defaultdict
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Annotated, Literal

import typer

from terdnet_ros.cli.options import AsJson, Fold, Folder, MaskPolarity, with_settings
from terdnet_ros.cli.output import print_table, progress
from terdnet_ros.config import Config, ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.evaluation.gallery import Gallery
from terdnet_ros.evaluation.metrics import score
from terdnet_ros.evaluation.pairs import by_network_alone, try_pair, with_group_averages
from terdnet_ros.sources.datasets import for_scoring, labelled_sets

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
