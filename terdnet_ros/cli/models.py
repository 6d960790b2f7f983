"""terdnet models and import. torch takes seconds to load, so they import it only when they run."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from terdnet_ros.cli.options import AsJson, refuse_existing, with_settings
from terdnet_ros.cli.output import print_table, progress
from terdnet_ros.config import Config
from terdnet_ros.models.catalogue import names


def models(as_json: AsJson = False) -> None:
    """List the networks, with their parameters and operations."""
    from terdnet_ros.evaluation.census import entry_for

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
