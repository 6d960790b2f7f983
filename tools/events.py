"""Measures events and adaptation on simulated sites."""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import typer

from terdnet_ros.cli.options import print_table, progress, with_settings
from terdnet_ros.config import Config, ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.evaluation.event_scores import EventScores, TrueObjects
from terdnet_ros.evaluation.laps import lap_engine, record, revisit
from terdnet_ros.evaluation.metrics import Counts
from terdnet_ros.frames import Frame
from terdnet_ros.inputs.recording import open_recording
from terdnet_ros.inputs.writing import RouteBag
from terdnet_ros.patrol import Patrol
from terdnet_ros.runtime.engine import Engine
from terdnet_ros.simulation.plan import RoutePlan
from terdnet_ros.simulation.route import Route, Shot

_PLAN = {
    "step": 0.25,
    "offset": 0.2,
    "turn": 5,
    "passers_by": 2,
    "stops": 5,
    "depth_noise": 1,
    "pitch": 10,
    "roll": 3,
}
_LIGHTS, _OFFSETS = ("day", "evening", "night"), (0.1, 0.2, 0.3, 0.4)
_DEPTH_TOPICS = {"with depth": "", "without": "none"}

_EVERY = 2  # Of a later lap's frames.
app = typer.Typer(add_completion=False)


class Scores(NamedTuple):
    final: EventScores
    announced: EventScores


@app.command()
def sites(
    work: Path,
    model: str = ModelConfig().model,
    first_seed: int = 210,
    changed: int = 10,
    unchanged: int = 50,
    every: int = 1,
    other_sites: bool = False,
) -> None:
    """Scores events on that many simulated sites, each driven with depth and without.

    The rendered bags are kept in WORK. --every 2 compares only every second frame.
    --other-sites also drives each changed lap on the map of the site before it.
    """
    engine = lap_engine(ModelConfig(model=model))
    counts = {"changed": changed, "unchanged": unchanged}
    scores: dict[tuple[str, str], list[Scores]] = {
        key: [] for key in product(_DEPTH_TOPICS, counts)
    }
    astray: dict[str, list[int]] = {name: [] for name in _DEPTH_TOPICS}
    routes = [(kind, first_seed + n) for kind, count in counts.items() for n in range(count)]
    for kind, seed in progress(routes, "Driving"):
        bag = rendered(work, kind, seed)
        for name, topic in _DEPTH_TOPICS.items():
            config = Config(depth_topic=topic)
            scores[name, kind].append(_score(bag, bag, config, engine, every))
            if other_sites and kind == "changed" and seed > first_seed:
                other = rendered(work, kind, seed - 1)
                events = _score(other, bag, config, engine, every).announced
                astray[name].append(events.true_events + events.false_events)
    rows = [
        _row(name, scores[name, "changed"], scores[name, "unchanged"]) for name in _DEPTH_TOPICS
    ]
    print_table(
        ("", "found", "true events", "false", "false, unchanged", "error, m", "when announced"),
        rows,
    )
    if other_sites:
        print(f"Events of each lap on the map of another site: {astray}")


def rendered(work: Path, kind: str, seed: int) -> Path:
    """Unchanged sites take each light and each offset in turn."""
    plan: dict[str, object] = {"seed": seed, **_PLAN}
    if kind == "unchanged":
        plan |= {"added": 0, "removed": 0, "moved": 0}
        plan |= {"lighting": _LIGHTS[seed % len(_LIGHTS)], "offset": _OFFSETS[seed % len(_OFFSETS)]}
    if not ((bag := work / f"{kind}_{seed}") / "truth.json").exists():
        with closing(Route(RoutePlan.model_validate(plan))) as route:
            route.write(bag, iter)
    return bag


def _split_of(bag: Path) -> float:
    return json.loads((bag / "truth.json").read_text())["second_lap_starts"]


def _score(mapped: Path, bag: Path, config: Config, engine: Engine, every: int) -> Scores:
    with TemporaryDirectory() as folder:
        with open_recording(mapped, config, (0, _split_of(mapped))) as first:
            record(Path(folder), (frame for frame in first.frames if isinstance(frame, Frame)))
        own = Config(map_path=Path(folder), mode="detect")
        with (
            open_recording(bag, config, (_split_of(bag), None)) as second,
            Patrol(own, Detector(own, engine)) as patrol,
        ):
            frames = (f for f in islice(second.frames, 0, None, every) if isinstance(f, Frame))
            announced = [event for frame in frames for event in patrol.process(frame).raised]
            truth = TrueObjects(bag / "truth.json")
            return Scores(truth.score(patrol.events.events()), truth.score(announced))


def _row(name: str, changed: list[Scores], unchanged: list[Scores]) -> tuple[object, ...]:
    final, announced = [own.final for own in changed], [own.announced for own in changed]
    return (
        name,
        f"{sum(s.found for s in final)} of {sum(s.objects for s in final)}",
        sum(scores.true_events for scores in final),
        sum(scores.false_events for scores in final),
        sum(scores.final.false_events for scores in unchanged),
        _median_error(final),
        f"{_median_error(announced)}, {sum(s.false_events for s in announced)} astray",
    )


def _median_error(routes: Sequence[EventScores]) -> str:
    errors = [error for scores in routes for error in scores.errors]
    return f"{median(errors):.2f}" if errors else "-"


@app.command()
@with_settings(["seed", "site", "lighting", "lens", "offset", "turn"], RoutePlan)
def adapt(config: RoutePlan, model: str = ModelConfig().model) -> None:
    """Adapts to a simulated site from an unchanged lap, and scores a third lap before and after.

    The third lap has the second's light, but runs on the other side of the mapped one.
    """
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
            (label, *_score_masks(m, mapped, third))
            for label, m in (("before", model), ("after", adapted))
        ]
    print_table(("third lap", "false, unchanged frames", "false, all frames", "recall"), rows)


def _laps(plan: RoutePlan) -> tuple[list[Frame], list[Frame], list[Shot]]:
    with closing(Route(plan)) as route:
        count, objects = route.frames_per_lap, route.site.objects
        mapped = route.drive(range(count))
        route.site.objects = [replace(o, places=(o.places[0], o.places[0])) for o in objects]
        unchanged = route.drive(range(count, 2 * count))
        route.site.objects = objects
        route.plan = plan.model_copy(update={"offset": -plan.offset, "turn": -plan.turn})
        third = route.drive(range(count, 2 * count, _EVERY))
    return [shot.frame for shot in mapped], [shot.frame for shot in unchanged], third


def _score_masks(model: str, mapped: list[Frame], shots: list[Shot]) -> tuple[str, str, float]:
    """Percentages of pixels."""
    engine = lap_engine(ModelConfig(model=model))
    changes = revisit(engine, mapped, [shot.frame for shot in shots], "parallax")
    frames = [
        Counts.from_masks(c.mask, c.valid, s.changed) for c, s in zip(changes, shots, strict=True)
    ]
    hits, misses = sum(f.hits for f in frames), sum(f.misses for f in frames)

    def falsely_flagged(some: list[Counts]) -> str:
        return f"{100 * sum(f.false_alarms / f.total for f in some) / max(len(some), 1):.3f}"

    unchanged = [f for f in frames if not f.hits + f.misses]
    return falsely_flagged(unchanged), falsely_flagged(frames), 100 * hits / (hits + misses)


if __name__ == "__main__":
    app()
