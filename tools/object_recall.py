"""How many changed objects are found on simulated routes, by their size and by time order."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import typer
from scipy import ndimage

from revisit import drive, lap_engine, revisit
from terdnet_ros.cli.output import print_table, progress
from terdnet_ros.config import ModelConfig
from terdnet_ros.evaluation.metrics import Counts, score
from terdnet_ros.frames import Array, Change
from terdnet_ros.runtime.engine import Engine
from terdnet_ros.simulation.plan import RoutePlan
from terdnet_ros.simulation.route import Route

_BANDS = ((24, 48), (48, 96), (96, np.inf), (24, np.inf))  # Pixels across.
_FOUND = 0.5  # Of an object's pixels.
_EVERY = 2  # Of the second lap's frames.


def main(model: list[str] = typer.Option([ModelConfig().model]), seeds: int = 5) -> None:  # noqa: B008
    """Each site is driven twice: four objects are added, and then the same four are removed."""
    engines = {name: lap_engine(ModelConfig(model=name)) for name in model}
    counts: dict[tuple[str, str], list[Counts]] = defaultdict(list)
    sightings: dict[tuple[str, str], list[tuple[int, bool, bool]]] = defaultdict(list)
    for seed in progress(range(seeds), "Driving"):
        for order in ("added", "removed"):
            changes = {"added": 0, "removed": 0, "moved": 0, order: 4}
            plan = RoutePlan.model_validate({"seed": seed, "step": 0.3, "smallest": 0.2, **changes})
            for name, change, truth in _compare(engines, plan):
                counts[name, order].append(Counts.of(change.mask, change.valid, truth))
                sightings[name, order] += _sightings(change.mask, truth)
    rows = []
    for key, images in sorted(counts.items()):
        sizes, whole, found = np.array(sightings[key]).T
        bands = [found[(sizes >= low) & (sizes < high)] for low, high in _BANDS]
        bands.append(found[(sizes >= _BANDS[0][0]) & (whole > 0)])
        shares = [f"{band.sum():.0f} of {len(band)}" for band in bands]
        rows.append((*key, score(images).pooled_f1, score(images).f1, *shares))
    sizes_in_px = (f"{low}-{high}" for low, high in _BANDS)
    print_table(("model", "objects", "pooled F1", "F1", *sizes_in_px, "uncut"), rows)


def _compare(engines: dict[str, Engine], plan: RoutePlan) -> Iterator[tuple[str, Change, Array]]:
    with closing(Route(plan)) as route:
        count = route.frames_per_lap
        mapped, shots = drive(route, range(count)), drive(route, range(count, 2 * count, _EVERY))
    first, second = ([shot.frame for shot in lap] for lap in (mapped, shots))
    for name, engine in engines.items():
        for change, shot in zip(revisit(engine, first, second, "parallax"), shots, strict=True):
            yield name, change, shot.changed


def _sightings(mask: Array, truth: Array) -> Iterator[tuple[int, bool, bool]]:
    """For each patch of true change, its narrower side, and whether it is uncut and found."""
    labels, _ = ndimage.label(truth)
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        inside = labels[box] == label
        is_uncut = np.count_nonzero(labels[1:-1, 1:-1] == label) == np.count_nonzero(inside)
        yield min(inside.shape), is_uncut, bool(np.mean(mask[box][inside] > 0) >= _FOUND)


if __name__ == "__main__":
    typer.run(main)
