"""The terdnet command and its subcommands."""

import logging

import typer

from terdnet_ros.cli import evaluate, maps, models, patrol, points
from terdnet_ros.cli.options import STDERR

app = typer.Typer(
    help="Find what has changed between two visits to a place.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(patrol.detect)
app.command()(patrol.patrol)
app.command()(points.report)
app.command()(patrol.doctor)
app.command()(models.train)
app.command()(models.ablate)
app.command()(models.models)
app.command("import")(models.import_checkpoint)
app.command()(models.adapt)
app.command("eval")(evaluate.evaluate)
app.command()(evaluate.bench)
app.command()(models.export)
app.command()(evaluate.robustness)
app.command()(evaluate.simulate)

map_app = typer.Typer(help="Build, inspect and edit keyframe maps.", no_args_is_help=True)
map_app.command()(patrol.build)
for command in (maps.info, maps.accept, maps.ignore, maps.prune, patrol.realign, maps.undo):
    map_app.command()(command)
app.add_typer(map_app, name="map")

points_app = typer.Typer(
    help="List, record, check and remove inspection points.", no_args_is_help=True
)
points_app.command("list")(points.list_points)
for command in (points.record, points.check, points.remove):
    points_app.command()(command)
app.add_typer(points_app, name="points")


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        STDERR.print(record.getMessage(), soft_wrap=True, emoji=False)


def run(arguments: list[str] | None) -> None:
    log = logging.getLogger("terdnet_ros")
    log.handlers = [_AboveProgressBar()]
    log.setLevel(logging.INFO)
    app(arguments, prog_name="terdnet")
