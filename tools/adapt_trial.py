"""Adapts to a simulated site from an unchanged lap, and scores a third lap before and after."""

import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from revisit import drive, lap_engine, record, revisit
from terdnet_ros.cli.options import with_settings
from terdnet_ros.cli.output import print_table
from terdnet_ros.config import ModelConfig
from terdnet_ros.evaluation.metrics import Counts
from terdnet_ros.frames import Frame
from terdnet_ros.simulation.plan import RoutePlan
from terdnet_ros.simulation.route import Route, Shot
from terdnet_ros.sources.route_bag import RouteBag

_EVERY = 2  # Of a later lap's frames.


@with_settings(["seed", "site", "lighting", "lens", "offset", "turn"], RoutePlan)
def main(config: RoutePlan, model: str = ModelConfig().model) -> None:
    """The third lap has the second's light, but runs on the other side of the mapped one."""
    mapped, unchanged, third = _laps(config)
    with TemporaryDirectory() as name:
        folder, adapted = Path(name), f"{name}/site.safetensors"
        record(folder / "map", mapped)
        with RouteBag(folder / "lap") as bag:
            for frame in unchanged:
                bag.add(frame)
        command = ["adapt", "--map", folder / "map", "--unchanged", folder / "lap"]
        start = time.monotonic()
        terdnet = Path(sys.executable).with_name("terdnet")
        subprocess.run(
            [terdnet, *map(str, command), "--model", model, "--out", adapted], check=True
        )
        print(f"That took {(time.monotonic() - start) / 60:.1f} minutes.")
        rows = [
            (label, *_score(m, mapped, third))
            for label, m in (("before", model), ("after", adapted))
        ]
    print_table(("third lap", "false, unchanged frames", "false, all frames", "recall"), rows)


def _laps(plan: RoutePlan) -> tuple[list[Frame], list[Frame], list[Shot]]:
    with closing(Route(plan)) as route:
        count, objects = route.frames_per_lap, route.site.objects
        mapped = drive(route, range(count))
        route.site.objects = [replace(o, places=(o.places[0], o.places[0])) for o in objects]
        unchanged = drive(route, range(count, 2 * count))
        route.site.objects = objects
        route.plan = plan.model_copy(update={"offset": -plan.offset, "turn": -plan.turn})
        third = drive(route, range(count, 2 * count, _EVERY))
    return [shot.frame for shot in mapped], [shot.frame for shot in unchanged], third


def _score(model: str, mapped: list[Frame], shots: list[Shot]) -> tuple[str, str, float]:
    """Percentages of pixels."""
    engine = lap_engine(ModelConfig(model=model))
    changes = revisit(engine, mapped, [shot.frame for shot in shots], "parallax")
    frames = [Counts.of(c.mask, c.valid, s.changed) for c, s in zip(changes, shots, strict=True)]
    hits, misses = sum(f.hits for f in frames), sum(f.misses for f in frames)

    def falsely_flagged(some: list[Counts]) -> str:
        return f"{100 * sum(f.false_alarms / f.total for f in some) / max(len(some), 1):.3f}"

    unchanged = [f for f in frames if not f.hits + f.misses]
    return falsely_flagged(unchanged), falsely_flagged(frames), 100 * hits / (hits + misses)


if __name__ == "__main__":
    typer.run(main)
