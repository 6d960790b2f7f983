"""terdnet points, and terdnet report."""

import json
import math
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from terdnet_ros.cli.options import STORE_PATHS, AsJson, print_table, with_settings
from terdnet_ros.config import Config, ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import InputError
from terdnet_ros.events.plan import Floor
from terdnet_ros.events.points import InspectionPoints, Verdict
from terdnet_ros.events.report import PAGE, Report, as_time
from terdnet_ros.events.store import EventStore
from terdnet_ros.frames import NANOSECONDS, Frame
from terdnet_ros.images import read_rgb
from terdnet_ros.mapping.store import KeyframeStore

Name = Annotated[str, typer.Argument(help="Such as 'extinguisher 12'.")]
Rectangle = Annotated[
    tuple[float, float, float, float] | None,
    typer.Option(
        metavar="LEFT TOP RIGHT BOTTOM", help="The item, as shares of the recorded image."
    ),
]
_TIMES = "a local time such as 2027-01-31 18:00, an age such as 12h, or a stamp in seconds"
_UNITS = {"m": "minutes", "h": "hours", "d": "days"}


@with_settings(STORE_PATHS)
def report(
    out: Annotated[Path, typer.Option(help="Folder for report.html and report.json.")],
    config: Config,
    since: Annotated[
        str,
        typer.Option(help=f"{_TIMES.capitalize()}. Empty: a day before the newest record."),
    ] = "",
    plan: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Nav2's map.yaml, to draw on.")
    ] = None,
) -> None:
    """List what changed and what was not inspected. The node may be running."""
    start, floor = as_stamp(since) if since else None, Floor.from_nav2(plan) if plan else None
    with _events(config) as events:
        assert events.keyframes is not None
        own = Report(events.keyframes, events, start, floor)
    own.write(out, config.map_path.resolve().name)
    print(f"{own.verdict}\nReport: {out / PAGE}")


def as_stamp(text: str) -> int:
    with suppress(ValueError, OverflowError):
        if age := re.fullmatch(r"([\d.]+) ?([mhd])", text.strip()):
            seconds = time.time() - timedelta(**{_UNITS[age[2]]: float(age[1])}).total_seconds()
        elif re.fullmatch(r"[\d.]+", text.strip()):
            seconds = float(text)
        else:
            seconds = datetime.fromisoformat(text.strip().replace("Z", "+00:00")).timestamp()
        if math.isfinite(seconds) and abs(seconds) * NANOSECONDS < 2**63:
            return round(seconds * NANOSECONDS)
    raise InputError(f"--since takes {_TIMES}, not {text!r:.60}.")


@with_settings(STORE_PATHS)
def list_points(config: Config, as_json: AsJson = False) -> None:
    """List the inspection points, as their last checks left them."""
    with _events(config) as events:
        points = InspectionPoints(events, config).all()
    if as_json:
        print(json.dumps([point.summary() for point in points], indent=2))
    else:
        print_table(
            ("point", "verdict", "checked"),
            [(p.name, p.verdict.value, as_time(p.checked)) for p in points],
        )


@with_settings(STORE_PATHS)
def record(
    name: Name,
    config: Config,
    image: Annotated[Path | None, typer.Argument(help="None: the frame of its last check.")] = None,
    rectangle: Rectangle = None,
) -> None:
    """Record an inspection point, or record it anew."""
    with _events(config) as events:
        InspectionPoints(events, config).record(
            name, _frame(image) if image else None, rectangle or ()
        )
    print(f"Recorded {name!r}.")


@with_settings([*STORE_PATHS, *ModelConfig.model_fields, "ignore_people"])
def check(name: Name, image: Path, config: Config, rectangle: Rectangle = None) -> None:
    """Compare a photo with an inspection point. Exits 1 if the point was not seen."""
    with _events(config) as events:
        point = InspectionPoints(events, config).check(
            Detector(config), name, _frame(image), rectangle or ()
        )
    print(f"{point.verdict.value}: {point.detail}".removesuffix(": "))
    raise typer.Exit(int(point.verdict is Verdict.NOT_SEEN))


@with_settings(STORE_PATHS)
def remove(name: Name, config: Config) -> None:
    """Remove an inspection point."""
    with _events(config) as events:
        InspectionPoints(events, config).remove(name)
    print(f"Removed {name!r}.")


def _frame(image: Path) -> Frame:
    return Frame(time.time_ns(), read_rgb(image))


@contextmanager
def _events(config: Config) -> Iterator[EventStore]:
    with (
        closing(KeyframeStore(config.map_path)) as keyframes,
        closing(EventStore(config.events_file, keyframes)) as events,
    ):
        yield events
