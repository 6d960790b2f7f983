"""Measures masks on simulated and real routes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer
from scipy import ndimage

from terdnet_ros.cli.options import print_table, progress, with_settings
from terdnet_ros.config import AlignmentMethod, ModelConfig
from terdnet_ros.evaluation.laps import lap_engine, read_route, revisit
from terdnet_ros.evaluation.metrics import Counts, score
from terdnet_ros.frames import NANOSECONDS, Array, Change, Frame, image_size
from terdnet_ros.inputs.writing import RouteBag
from terdnet_ros.runtime.engine import Engine
from terdnet_ros.simulation.fields import carton_face
from terdnet_ros.simulation.plan import RoutePlan
from terdnet_ros.simulation.route import Route

_BANDS = ((24, 48), (48, 96), (96, np.inf), (24, np.inf))  # Pixels across.
_FOUND = 0.5  # Of an object's pixels.
_OBJECTS_EVERY = 2  # Of the second lap's frames.

_STRAYING = ("offset", "turn", "pose_error", "pose_angle_error")
_POINTS = "0/0/0/0 0.3/10/0.1/3 0.6/20/0.1/3 1/30/0.1/3 0.3/10/0.5/15"
_OFFSETS_EVERY = 5  # Of the second lap's frames.

Outcomes = list[tuple[Change, Array]]

_PERIOD = NANOSECONDS // 3  # Of every tenth frame, at 30 Hz.
app = typer.Typer(add_completion=False)


@app.command()
def objects(model: list[str] = typer.Option([ModelConfig().model]), seeds: int = 5) -> None:  # noqa: B008
    """How many changed objects are found on simulated routes, by their size and by time order.

    Each site is driven twice: four objects are added, and then the same four are removed.
    """
    engines = {name: lap_engine(ModelConfig(model=name)) for name in model}
    counts: dict[tuple[str, str], list[Counts]] = defaultdict(list)
    detections: dict[tuple[str, str], list[tuple[int, bool, bool]]] = defaultdict(list)
    for seed in progress(range(seeds), "Driving"):
        for order in ("added", "removed"):
            changes = {"added": 0, "removed": 0, "moved": 0, order: 4}
            plan = RoutePlan.model_validate({"seed": seed, "step": 0.3, "smallest": 0.2, **changes})
            for name, change, truth in _compare(engines, plan):
                counts[name, order].append(Counts.from_masks(change.mask, change.valid, truth))
                detections[name, order] += _sightings(change.mask, truth)
    rows = []
    for key, images in sorted(counts.items()):
        sizes, whole, found = np.array(detections[key]).T
        bands = [found[(sizes >= low) & (sizes < high)] for low, high in _BANDS]
        bands.append(found[(sizes >= _BANDS[0][0]) & (whole > 0)])
        shares = [f"{band.sum():.0f} of {len(band)}" for band in bands]
        rows.append((*key, score(images).pooled_f1, score(images).f1, *shares))
    sizes_in_px = (f"{low}-{high}" for low, high in _BANDS)
    print_table(("model", "objects", "pooled F1", "F1", *sizes_in_px, "uncut"), rows)


def _compare(engines: dict[str, Engine], plan: RoutePlan) -> Iterator[tuple[str, Change, Array]]:
    with closing(Route(plan)) as route:
        count = route.frames_per_lap
        mapped, shots = (
            route.drive(range(count)),
            route.drive(range(count, 2 * count, _OBJECTS_EVERY)),
        )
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


@app.command()
@with_settings(["split", "site", "lighting", "lens", "field_of_view"], RoutePlan)
def offsets(
    config: RoutePlan,
    seeds: int = 5,
    points: Annotated[str, typer.Option(help="/".join(_STRAYING))] = _POINTS,
    homography: Annotated[bool, typer.Option(help="Use a single homography instead.")] = False,
) -> None:
    """F1 on simulated routes as the second lap strays from the first."""
    engine = lap_engine(ModelConfig())
    whole, seen = defaultdict(list), defaultdict(list)
    for seed in progress(range(seeds), "Driving"):
        plan = config.model_copy(update={"seed": seed})
        alignment: AlignmentMethod = "homography" if homography else "parallax"
        for name, outcomes in _drive(engine, plan, points.split(), alignment):
            for change, truth in outcomes:
                whole[name].append(Counts.from_masks(change.mask, change.valid, truth))
                # A frame that was not compared misses all its change in this score too.
                visible = truth & change.valid if change.valid.any() else truth
                seen[name].append(Counts.from_masks(change.mask, change.valid, visible))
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
            shots = [route.shot(count + index) for index in range(0, count, _OFFSETS_EVERY)]
            laps = [first, [shot.frame for shot in shots]]
            for label in ("with depth", "without"):
                changes = revisit(engine, laps[0], laps[1], alignment)
                truths = [shot.changed for shot in shots]
                yield f"{point} {label}", list(zip(changes, truths, strict=True))
                laps = [[replace(frame, depth=None) for frame in frames] for frames in laps]


@app.command()
def unchanged(route: Path, model: str = ModelConfig().model) -> None:
    """Maps the even frames of an unchanged route, replays the odd ones, and counts the flags."""
    frames, engine = read_route(route), lap_engine(ModelConfig(model=model))
    for alignment in ("parallax", "homography"):
        changes = revisit(engine, frames[::2], frames[1::2], alignment)
        compared = np.mean([change.valid.any() for change in changes])
        valid = np.mean([change.valid_fraction for change in changes])
        flagged = np.mean([change.changed_fraction for change in changes])
        print(f"{alignment}: {compared:.0%} compared, {valid:.1%} valid, {flagged:.4%} flagged")


def carton_in_front_of(pose: Array, distance: float, side: float, pixels: int) -> Array:
    """4x3, from a pixel of the carton's face to its point in the room."""
    step = side / pixels
    return pose @ np.array(
        [[step, 0, -side / 2], [0, step, -side / 2], [0, 0, distance], [0, 0, 1]]
    )


def paste(frame: Frame, K: Array, face: Array, placement: Array) -> Array:
    """Draw the face into the frame's image, over whatever is there, and return its mask."""
    homography = K @ np.linalg.solve(frame.pose, placement)[:3]
    corners = np.array([[x, y, 1] for x in (0, len(face)) for y in (0, len(face))])
    if np.any(corners @ homography[2] < 0.2):  # Behind the camera.
        return np.zeros(frame.image.shape[:2], np.uint8)
    size = image_size(frame.image)
    whole = np.full(face.shape[:2], 255, np.uint8)
    mask = cv2.warpPerspective(whole, homography, size, flags=cv2.INTER_NEAREST)
    drawn = cv2.warpPerspective(face, homography, size, borderMode=cv2.BORDER_REPLICATE)
    cv2.copyTo(drawn, mask, frame.image)
    return mask


@app.command()
def carton(
    route: Path,
    out: Path,
    anchor: int = 0,
    distance: float = 1.2,
    side: float = 0.3,
    unchanged: bool = False,
) -> None:
    """Turns a 7-Scenes sequence into a two-lap bag: even frames, then odd ones with a carton added.

    The carton stands `distance` metres in front of frame number `anchor` of the folder.
    """
    frames = read_route(route)
    face = carton_face(np.random.default_rng(0), (170, 125, 80))
    placement = carton_in_front_of(frames[anchor].pose, distance, side, len(face))
    with RouteBag(out) as bag:
        for tick, frame in enumerate([*frames[::2], *frames[1::2]]):
            truth = np.zeros(frame.image.shape[:2], np.uint8)
            if frame.camera is not None and tick >= len(frames[::2]) and not unchanged:
                truth = paste(frame, frame.camera.K, face, placement)
            bag.add(replace(frame, stamp=NANOSECONDS + tick * _PERIOD), truth)


if __name__ == "__main__":
    app()
