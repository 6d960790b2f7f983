"""terdnet simulate."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from terdnet_ros.cli.options import with_settings
from terdnet_ros.cli.output import progress
from terdnet_ros.errors import InputError
from terdnet_ros.simulation.plan import RoutePlan


@with_settings(RoutePlan.model_fields, RoutePlan)
def simulate(
    out: Annotated[Path, typer.Argument(help="The bag's folder, which must not exist.")],
    config: RoutePlan,
) -> None:
    """Render two laps of a made-up site into a bag, with true masks and object positions."""
    if out.exists():
        raise InputError(f"{out} exists. Remove it, or choose another folder.")
    from terdnet_ros.simulation.route import Route

    with closing(Route(config)) as route:
        route.write(out, partial(progress, label="Rendering"))
    frames = route.frames_per_lap
    print(f"{out}: two laps of {frames} frames; the second starts at {route.seconds(frames)} s")
