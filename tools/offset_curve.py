"""F1 on simulated routes as the second lap strays from the first."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Annotated

import typer

from revisit import lap_engine, revisit
from terdnet_ros.cli.options import with_settings
from terdnet_ros.cli.output import print_table, progress
from terdnet_ros.config import AlignmentMethod, ModelConfig
from terdnet_ros.evaluation.metrics import Counts, score
from terdnet_ros.frames import Array, Change
from terdnet_ros.runtime.engine import Engine
from terdnet_ros.simulation.plan import RoutePlan
from terdnet_ros.simulation.route import Route

_STRAYING = ("offset", "turn", "pose_error", "pose_angle_error")
_POINTS = "0/0/0/0 0.3/10/0.1/3 0.6/20/0.1/3 1/30/0.1/3 0.3/10/0.5/15"
_EVERY = 5  # Of the second lap's frames.

Outcomes = list[tuple[Change, Array]]


@with_settings(["split", "site", "lighting", "lens", "field_of_view"], RoutePlan)
def main(
    config: RoutePlan,
    seeds: int = 5,
    points: Annotated[str, typer.Option(help="/".join(_STRAYING))] = _POINTS,
    homography: Annotated[bool, typer.Option(help="Use a single homography instead.")] = False,
) -> None:
    engine = lap_engine(ModelConfig())
    whole, seen = defaultdict(list), defaultdict(list)
    for seed in progress(range(seeds), "Driving"):
        plan = config.model_copy(update={"seed": seed})
        alignment: AlignmentMethod = "homography" if homography else "parallax"
        for name, outcomes in _drive(engine, plan, points.split(), alignment):
            for change, truth in outcomes:
                whole[name].append(Counts.of(change.mask, change.valid, truth))
                # A frame that was not compared misses all its change in this score too.
                visible = truth & change.valid if change.valid.any() else truth
                seen[name].append(Counts.of(change.mask, change.valid, visible))
    scores = {name: (score(whole[name]), score(seen[name])) for name in whole}
    print_table(
        ("point", "pooled F1", "F1", "F1 where valid", "valid %"),
        [(name, a.pooled_f1, a.f1, b.f1, a.compared) for name, (a, b) in scores.items()],
    )


def _drive(
    engine: Engine, plan: RoutePlan, points: list[str], alignment: AlignmentMethod
) -> Iterator[tuple[str, Outcomes]]:
    with closing(Route(plan)) as route:
        count = route.frames_per_lap
        lap = [route.shot(index).frame for index in range(count)]
        for point in points:
            values = map(float, point.split("/"))
            route.plan = plan.model_copy(update=dict(zip(_STRAYING, values, strict=True)))
            first = [replace(frame, pose=route.reported_pose(i)) for i, frame in enumerate(lap)]
            shots = [route.shot(count + index) for index in range(0, count, _EVERY)]
            laps = [first, [shot.frame for shot in shots]]
            for label in ("with depth", "without"):
                changes = revisit(engine, laps[0], laps[1], alignment)
                truths = [shot.changed for shot in shots]
                yield f"{point} {label}", list(zip(changes, truths, strict=True))
                laps = [[replace(frame, depth=None) for frame in frames] for frames in laps]


if __name__ == "__main__":
    typer.run(main)
