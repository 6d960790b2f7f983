"""Progress bars and tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress, track
from rich.table import Column, Table

Item = TypeVar("Item")

# Markup is off, so that brackets in a file or topic name stay text.
STDERR = Console(stderr=True, markup=False, highlight=False)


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
