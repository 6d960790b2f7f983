"""The terdnet command and its subcommands."""

import logging

import typer

from terdnet_ros.cli import (
    adapt,
    bags,
    detect,
    doctor,
    evaluate,
    models,
    robustness,
    simulate,
    speed,
    training,
    upkeep,
)
from terdnet_ros.cli.output import STDERR

app = typer.Typer(
    help="Find what has changed between two visits to a place.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(detect.detect)
app.command()(bags.patrol)
app.command()(doctor.doctor)
app.command()(training.train)
app.command()(training.ablate)
app.command()(models.models)
app.command("import")(models.import_checkpoint)
app.command()(adapt.adapt)
app.command("eval")(evaluate.evaluate)
app.command()(speed.bench)
app.command()(speed.export)
app.command()(robustness.robustness)
app.command()(simulate.simulate)

map_app = typer.Typer(help="Build, inspect and edit keyframe maps.", no_args_is_help=True)
map_app.command()(bags.build)
for command in (upkeep.info, upkeep.accept, upkeep.ignore, upkeep.prune, upkeep.undo):
    map_app.command()(command)
app.add_typer(map_app, name="map")


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        STDERR.print(record.getMessage(), soft_wrap=True, emoji=False)


def run(arguments: list[str] | None) -> None:
    log = logging.getLogger("terdnet_ros")
    log.handlers = [_AboveProgressBar()]
    log.setLevel(logging.INFO)
    app(arguments, prog_name="terdnet")
