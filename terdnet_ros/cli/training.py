"""terdnet train and ablate. torch takes seconds to load, so they import it only when they run."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from terdnet_ros.cli.options import (
    AsJson,
    Fold,
    Folder,
    MaskPolarity,
    refuse_existing,
    with_settings,
)
from terdnet_ros.cli.output import print_table, progress
from terdnet_ros.config import Config, validated
from terdnet_ros.settings_file import read_settings
from terdnet_ros.sources.datasets import labelled_sets
from terdnet_ros.training.data import open_data
from terdnet_ros.training.recipe import Recipe

if TYPE_CHECKING:
    from terdnet_ros.training.team import Team

RecipeFile = Annotated[Path | None, typer.Option(help="YAML; see docs/training.md.")]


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

    with _team(config) as team:
        trainer = Trainer(settings, work or out.with_suffix(".work"), team, config.encoder_weights)
        if start_from:
            trainer.start_from(start_from)
        f1 = 100 * trainer.run(opened, out, progress).training["validation_f1"]
        if team.leads:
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

    with _team(config) as team:
        ablation = Ablation(settings, opened, tests, out, team, config, progress)
        lines = list(ablation.run(tables.split(",")))
    if not team.leads:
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
def _team(config: Config) -> "Iterator[Team]":
    from terdnet_ros.training.team import joined

    with joined(config.device) as team:
        if not team.leads:
            logging.getLogger("terdnet_ros").setLevel(logging.WARNING)
        yield team
