"""Measures events on real routes, and with poses that are wrong on purpose."""

import json
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer
from scipy.spatial.transform import Rotation

from terdnet_ros.cli.options import print_table, with_settings
from terdnet_ros.config import Config, ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.evaluation.laps import lap_engine, read_route, record
from terdnet_ros.frames import NANOSECONDS, Array, Event, Frame
from terdnet_ros.geometry.poses import offset, pose_matrix
from terdnet_ros.patrol import Patrol
from terdnet_ros.runtime.engine import Engine
from terdnet_ros.simulation.plan import RoutePlan
from terdnet_ros.simulation.route import Route, pose_error

_DAY = 86_400 * NANOSECONDS
app = typer.Typer(add_completion=False)


@app.command()
@with_settings(["model"])
def waypoints(rooms: list[Path], config: ModelConfig) -> None:
    """Each room has lap1 to map, and later laps that may have boxes.json.

    A box is found if an event's region overlaps it or, from another frame, its place lies on it.
    """
    engine, rows = lap_engine(config), []
    for room in rooms:
        first, *later = sorted(room.glob("lap*"))
        with TemporaryDirectory() as folder:
            record(Path(folder), mapped := read_route(first))
            relit = [replace(f, image=_relit(f.image)) for f in mapped]
            false_events, found, events = len(_drive(Path(folder), engine, relit)), [], 0
            for lap in later:
                own, listed = (
                    _drive(Path(folder), engine, frames := read_route(lap)),
                    lap / "boxes.json",
                )
                boxes = json.loads(listed.read_text()) if listed.exists() else {}
                events += len(own)
                for name, frame in zip(sorted(boxes, key=float), frames, strict=False):
                    found += [any(_lies_on(box, frame, e) for e in own) for box in boxes[name]]
        rows.append((room.name, f"{sum(found)} of {len(found)}", events, false_events))
    print_table(("room", "boxes in an event", "events", "events, in other light"), rows)


@app.command()
@with_settings(["model"])
def poses(config: ModelConfig, seed: int = 300, noisy_laps: int = 20) -> None:
    """Drives one simulated lap with true poses, drifting ones, noisy ones and a moved map frame."""
    plan = RoutePlan(seed=seed, step=0.49, speed=0.49, offset=0.2, turn=5, drift=1, depth_noise=1)
    engine, rng, rows = lap_engine(config), np.random.default_rng(seed), []
    with closing(Route(plan)) as route:
        count = route.frames_per_lap
        shots = [route.shot(index) for index in range(2 * count)]
    for has_depth in (True, False):
        frames = [s.frame if has_depth else replace(s.frame, depth=None) for s in shots]
        drifting = frames[count:]
        true = [replace(f, pose=s.true_pose) for f, s in zip(drifting, shots[count:], strict=True)]
        with TemporaryDirectory() as name:
            folder = record(Path(name), frames[:count])
            wanted, got = (_drive(folder, engine, lap) for lap in (true, drifting))
            noisy = (
                replace(f, stamp=f.stamp + day * _DAY, pose=f.pose @ pose_error(rng, 0.1, 1))
                for day in range(noisy_laps)
                for f in true
            )
            repeated = len(_drive(folder, engine, noisy))
            metres, degrees = _realigned(folder, engine, true)
        gaps = [
            min((np.linalg.norm(np.subtract(a.position, b.position)) for b in got), default=np.inf)
            for a in wanted
        ]
        rows.append(
            (
                "with depth" if has_depth else "without",
                len(wanted),
                len(got),
                f"{max(gaps, default=0):.2f}",
                repeated,
                f"{metres:.3f} m, {degrees:.2f}°",
            )
        )
    print_table(
        ("", "events", "drifting", "worst gap, m", f"{noisy_laps} noisy laps", "realigned to"), rows
    )


def _drive(folder: Path, engine: Engine, frames: Iterable[Frame]) -> list[Event]:
    with TemporaryDirectory() as own:
        config = Config(map_path=folder, events_path=Path(own) / "events", mode="detect")
        with Patrol(config, Detector(config, engine)) as patrol:
            for frame in frames:
                patrol.process(frame)
            patrol.finish()
            return patrol.events.events()


def _realigned(folder: Path, engine: Engine, lap: Sequence[Frame]) -> tuple[float, float]:
    """The worst error of a keyframe, after a move of 100 m and 140°."""
    move = pose_matrix(np.array([80, -60, 0]), Rotation.from_euler("z", 140, degrees=True))
    config = Config(map_path=folder, mode="detect")
    with Patrol(config, Detector(config, engine)) as patrol:
        before = dict(patrol.map.poses)
        for frame in lap:
            patrol.locate(replace(frame, pose=move @ frame.pose))
        patrol.realign()
        errors = [offset(move @ before[i], pose) for i, pose in patrol.map.poses.items()]
    return max(e[0] for e in errors), max(e[1] for e in errors)


def _relit(image: Array) -> Array:
    """Dimmer, warmer, and lit from one side."""
    slope = np.linspace(0.45, 0.9, image.shape[1])[:, None]
    return (255 * (image / 255) ** 1.2 * slope * (1.1, 0.95, 0.75)).astype(np.uint8)


def _lies_on(box: list[int], frame: Frame, event: Event) -> bool:
    low, high, region = np.array(box[:2]), np.array(box[2:]), event.region
    if event.stamp == frame.stamp:
        corner = np.array([region.x, region.y])
        return bool(
            np.all((corner < high) & (corner + np.array([region.width, region.height]) > low))
        )
    assert frame.camera
    x, y, z = frame.camera.K @ np.linalg.solve(frame.pose, [*event.position, 1])[:3]
    return bool(z > 0 and np.all(np.abs((x / z, y / z) - (low + high) / 2) < high - low))


if __name__ == "__main__":
    app()
