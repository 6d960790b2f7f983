"""What the commands share: options from settings, tables and progress bars."""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from rich.console import Console
from rich.progress import Progress, track
from rich.table import Column, Table

from terdnet_ros.config import Config, Settings, read_settings, validated
from terdnet_ros.errors import InputError
from terdnet_ros.inputs.pairs import FOLDS, Polarity

_PRINTABLE = (str, float, int, Path, tuple)
STORE_PATHS = ["map_path", "events_path"]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Folder = Annotated[Path, typer.Argument(exists=True, file_okay=False)]
Fold = Annotated[int | None, typer.Option(min=0, max=FOLDS - 1, help="The fold that is tested.")]
MaskPolarity = Annotated[
    Polarity | None, typer.Option(help="What marks change, if the masks leave that in doubt.")
]
Command = Callable[..., None]

Item = TypeVar("Item")

# Markup is off, so that brackets in a file or topic name stay text.
STDERR = Console(stderr=True, markup=False, highlight=False)


def refuse_existing(out: Path) -> None:
    if out.exists():
        raise InputError(f"{out} exists. Remove it, or choose another --out.")


def with_settings(
    names: Collection[str], kind: type[Settings] = Config
) -> Callable[[Command], Command]:
    """Replace a command's `config` parameter by an option for each named setting.

    `--config FILE` gives values too, and the options override it.
    """

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(config_file: Path | None, **arguments: Any) -> None:
            values = read_settings(config_file) if config_file else {}
            given = {name: arguments.pop(name) for name in names}
            values |= {name: value for name, value in given.items() if value is not None}
            command(config=validated(kind, values), **arguments)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "config"]
        file_option = typer.Option("--config", help="A YAML file of these settings.")
        added = [_parameter("config_file", Annotated[Path | None, file_option])]
        added += [_parameter(name, Annotated[str | None, _option(kind, name)]) for name in names]
        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *added]}
        return run

    return decorate


def _option(kind: type[Settings], name: str) -> Any:
    field = kind.model_fields[name]
    return typer.Option(
        "--map" if name == "map_path" else "--" + name.replace("_", "-"),
        help=field.description,
        metavar="NUMBER" if field.annotation in (float, int) else "TEXT",
        show_default=str(field.default) if isinstance(field.default, _PRINTABLE) else False,
    )


def _parameter(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    return track(
        items, label, total, console=STDERR, transient=True, disable=not STDERR.is_terminal
    )


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Gives a function that moves the bar to a share from 0 to 1."""
    with Progress(console=STDERR, transient=True, disable=not STDERR.is_terminal) as bar:
        task = bar.add_task(label, total=1)
        yield lambda share: bar.update(task, completed=share)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    names = Column(headers[0], overflow="fold")  # Cut off, two long names would look alike.
    table = Table(names, *(Column(h, justify="right") for h in headers[1:]), box=None)
    for row in rows:
        table.add_row(*(_cell(value) for value in row))
    Console(markup=False, highlight=False).print(table)


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.1f}" if isinstance(value, float) else str(value)
