"""Measures time and memory: of the node, of each command, and over a long run."""

import json
import os
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat
from types import SimpleNamespace
from typing import Annotated, Any

import numpy as np
import psutil
import typer
import yaml

from rig import Rig, isolate_dds, node_command, running
from terdnet_ros.cli.options import print_table
from terdnet_ros.config import Config, ModelConfig, read_settings
from terdnet_ros.evaluation.bench_route import first_lap, second_lap, shot
from terdnet_ros.evaluation.benchmark import Spread, peak_megabytes
from terdnet_ros.evaluation.laps import crowd, record
from terdnet_ros.frames import NANOSECONDS, Array, Frame, Status
from terdnet_ros.images import write_image
from terdnet_ros.inputs import writing
from terdnet_ros.inputs.bag import Bag
from terdnet_ros.inputs.recording import open_recording
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.mapping.places import TUNING as PLACES
from terdnet_ros.mapping.places import PlaceIndex
from terdnet_ros.patrol import Patrol
from terdnet_ros.runtime.loading import load_engine

_TOPICS = {
    "/camera/image_raw": "sensor_msgs/msg/Image",
    "/camera/camera_info": "sensor_msgs/msg/CameraInfo",
    "/pose": "geometry_msgs/msg/PoseStamped",
}

_COMMAND = str(Path(sys.executable).with_name("terdnet"))
_RECIPE = Path(__file__).parent.parent / "config" / "train_terdnet_fast.yaml"
Job = tuple[str, str, str]  # A name, its input in words, and the command's arguments.

_RATE, _SIZE, _SPEED = 30, (1280, 720), 0.5
_LAP = 10 * _RATE  # Frames. The bag has one lap without a crate, and one with.
_IMAGE = "/camera/image_raw"
_DROPOUT_EVERY = 6  # Loops. The camera's publisher is gone for the whole of that loop.
_WARM_UP = 0.1  # Of the run, while caches fill.
_MEMORY_DRIFT, _LATENCY_DRIFT = 1.05, 1.5
app = typer.Typer(add_completion=False)


@app.command()
def node(
    model: str = Config().model,
    keyframes: int = 100_000,
    frames: int = 100,
    width: int = 1280,
    height: int = 720,
) -> None:
    """What the node costs beyond the library, and what a large map costs, over real DDS."""
    isolate_dds()
    with TemporaryDirectory() as folder:
        config = Config(map_path=Path(folder), mode="detect", model=model)
        record(config.map_path, first_lap(frames, (width, height)))
        with Patrol(config) as patrol:
            patrol.load_ahead()  # So that the node finds the route's features on disk.
        poses = crowd(config.map_path, keyframes)
        rows = [*_map_figures(config, poses), *_node_figures(config, frames, (width, height))]
    print_table(("", "p50", "p95"), rows)


class RandomPlaces(PlaceIndex):
    """Describing a crowd of keyframes would take hours, and a search costs the same."""

    ENGINE: Any = SimpleNamespace(identity="random")
    _rng = np.random.default_rng(0)

    def _describe(self, image: Array) -> Array:
        return self._rng.standard_normal(PLACES.dimensions, np.float32)


def _map_figures(config: Config, poses: Array) -> list[tuple[object, ...]]:
    start, seconds = time.perf_counter(), []
    with closing(KeyframeMap(config)) as keyframes:
        opening = time.perf_counter() - start
        for pose in poses[:: len(poses) // 500 + 1]:
            start = time.perf_counter()
            keyframes.in_reach(pose, None, 1)
            seconds.append(time.perf_counter() - start)
        places = RandomPlaces(keyframes, RandomPlaces.ENGINE)
        places.describe()
        searches = repeat(lambda: places.search(poses[0], 6), number=1, repeat=50)
    return [
        ("open the map, s", f"{opening:.2f}", None),
        _row("look-up by pose, ms", seconds),
        _row("search by looks, less the encoder, ms", searches),
    ]


def _node_figures(config: Config, frames: int, size: tuple[int, int]) -> list[tuple[object, ...]]:
    settings = {name: getattr(config, name) for name in ("map_path", "mode", "model")}
    command = node_command(**settings, pose_topic="/pose", pose_frame=writing.CAMERA_FRAME)
    launched, rounds = time.perf_counter(), []
    with running([*command, "-p", "events_path:=" + str(config.map_path / "node_events")]) as rig:
        rig.wait(lambda: rig.node.count_services("/scd/pause"))
        ready = time.perf_counter() - launched
        rig.connect(_TOPICS)
        with Patrol(config) as patrol:
            for frame, _ in second_lap(frames, size):
                start = time.perf_counter()
                patrol.process(frame)
                rounds.append((time.perf_counter() - start, *_through_node(rig, frame)))
        peak = peak_megabytes(rig.process.pid)
    library, latency, round_trip = np.array(rounds).T
    return [
        ("node ready, s", ready, None),
        ("node's peak memory, MB", round(peak), None),
        _row("library, ms", library),
        _row("the node's latency, over that", latency - library),
        _row("from camera to masks, over that", round_trip - library),
    ]


def _through_node(rig: Rig, frame: Frame) -> tuple[float, float]:
    """The latency that it reports, and the seconds from publishing to holding both masks."""
    assert frame.camera
    rig.publish("/camera/camera_info", writing.camera_info(frame.stamp, frame.camera))
    rig.publish("/pose", writing.pose_stamped(frame.stamp, frame.pose))
    image = writing.raw_image(frame.stamp, frame.image)
    sent = time.perf_counter()
    latency = rig.show("/camera/image_raw", image).latency
    seconds = time.perf_counter() - sent
    rig.heard["/scd/change_mask"].clear()
    rig.heard["/scd/valid_mask"].clear()
    return latency, seconds


def _row(name: str, seconds: "Array | list[float]") -> tuple[object, ...]:
    spread = Spread.from_seconds(list(seconds))
    return name, f"{spread.p50:.2f}", f"{spread.p95:.2f}"


@app.command()
def commands(
    skip: Annotated[list[str] | None, typer.Option(help="adapt or train, which are slow.")] = None,
) -> None:
    """Times each command on a small input, and on one ten times as large."""
    load_engine(ModelConfig())  # So that no command compiles it.
    rows: dict[str, list[object]] = defaultdict(list)
    for times in (1, 10):
        with TemporaryDirectory() as folder:
            for name, amount, arguments in _jobs(Path(folder), times):
                if name not in (skip or ()):
                    rows[name] += [amount, *_run(arguments, folder)]
    print_table(("", *("input", "s", "MB") * 2), [(name, *row) for name, row in rows.items()])


def _jobs(folder: Path, times: int) -> Iterator[Job]:
    """Each needs what those before it have written."""
    yield "simulate", f"{0.5 / times} m steps", f"simulate bag --step {0.5 / times}"
    split = json.loads((folder / "bag/truth.json").read_text())["second_lap_starts"]
    frames = f"{_write_pairs(folder, split, 4 * times)} frames"
    yield "map build", frames, f"map build bag --map map --end {split} --keyframe-distance 0.01"
    yield "patrol", frames, f"patrol bag --map map --start {split} --out run"
    yield "detect", f"{4 * times} pairs", "detect pairs/t0 pairs/t1 --out masks"
    yield "eval", f"{4 * times} pairs", "eval pairs --out scores"
    yield "robustness", f"{4 * times} pairs", "robustness pairs --out robust --min-retention 0"
    yield "adapt", frames, "adapt --map map --out site.safetensors"
    recipe = {name: read_settings(_RECIPE)[name] for name in ("architecture", "scene_tokens")}
    recipe |= {"scenes": 10 * times, "steps": 20 * times, "validation_scenes": 2}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    yield "train", f"{20 * times} steps", "train . --recipe recipe.yaml --out new.safetensors"
    crowd(folder / "map", 10_000 * times)
    for edit in ("info", "accept 1 --run run", "ignore --box 0 0 0 1 1 1", "prune", "undo"):
        yield f"map {edit.split()[0]}", f"{10_000 * times} keyframes", f"map {edit} --map map"
    yield "map prune --purge", f"{10_000 * times} keyframes", "map prune --purge --map map"


def _write_pairs(folder: Path, split: float, count: int) -> int:
    """Gives the frames of a lap."""
    for name, span in (("t0", (0, split)), ("t1", (split, None))):
        with open_recording(folder / "bag", Config(depth_topic="none"), span) as recording:
            lap = [frame.image for frame in recording.frames if isinstance(frame, Frame)]
        for number, image in enumerate(lap[:: len(lap) // count][:count]):
            write_image(folder / f"pairs/{name}/{number}.png", image)
            write_image(folder / f"pairs/mask/{number}.png", 0 * image)
            write_image(folder / f"photos/{number}.png", image)
    return len(lap)


def _run(arguments: str, folder: str) -> tuple[float, int]:
    """Seconds, and peak megabytes."""
    command, start = [_COMMAND, *arguments.split()], time.time()
    with subprocess.Popen(command, cwd=folder, stdout=sys.stderr) as process:
        peak = 0.0
        while process.poll() is None:
            with suppress(IndexError):  # It has just ended.
                peak = peak_megabytes(process.pid)
            time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"terdnet {arguments} failed.")
    return time.time() - start, round(peak)


@dataclass(frozen=True)
class Loop:
    memory: float  # The median, in MB.
    disk: float
    latencies: list[float]
    noticed: bool  # Whether the diagnostics said that images had stopped.


@app.command()
def soak(minutes: float = 30, model: str = Config().model) -> None:
    """The node under a looping 30 Hz bag of 1280x720, whose camera drops out and returns."""
    isolate_dds()
    with TemporaryDirectory() as scratch:
        bag, home = _write_bag(Path(scratch, "bag")), Path(scratch, "home")
        os.environ |= {"ROS_HOME": str(home), "TERDNET_CACHE": str(home / "cache")}
        with Bag(bag) as messages, running(node_command(model=model)) as rig:
            rig.connect(messages.types)
            sent, loops, end = Counter[str](), list[Loop](), time.monotonic() + 60 * minutes
            while time.monotonic() < end:
                is_dropout = len(loops) % _DROPOUT_EVERY == _DROPOUT_EVERY // 2
                loops.append(_play(rig, messages, sent, home, is_dropout=is_dropout))
                print(f"loop {len(loops)}: {loops[-1].memory:.0f} MB", flush=True)
            rig.spin_to(time.monotonic() + 3)
            counters = {entry.key: entry.value for entry in rig.diagnostics().values}
            results = sum(len(loop.latencies) for loop in loops) + len(rig.heard["/scd/result"])
            checks = _judge(loops) | _account_for(sent[_IMAGE], results, counters)
            checks["clean exit"] = rig.interrupt() == 0
    for text, has_passed in checks.items():
        print(f"{'ok' if has_passed else 'FAILED':8}{text}")
    raise typer.Exit(int(not all(checks.values())))


def _write_bag(path: Path) -> Path:
    with writing.RouteBag(path) as bag:
        for number in range(2 * _LAP):
            is_second, stamp = number >= _LAP, NANOSECONDS + number * NANOSECONDS // _RATE
            place = (number % _LAP * _SPEED / _RATE - 2, 0.1 * is_second)
            frame, _ = shot(number, place, _SIZE, has_crate=is_second)
            assert frame.camera
            link = writing.transform(stamp, "map", writing.CAMERA_FRAME, frame.pose)
            bag.write("/tf", stamp, link)
            bag.write(writing.CAMERA_INFO, stamp, writing.camera_info(stamp, frame.camera))
            bag.write(_IMAGE, stamp, writing.raw_image(stamp, frame.image))
    return path


def _play(rig: Rig, bag: Bag, sent: Counter[str], home: Path, *, is_dropout: bool) -> Loop:
    process, memory, began = psutil.Process(rig.process.pid), [], time.monotonic()
    camera = {topic: kind for topic, kind in bag.types.items() if topic != "/tf"}
    for topic in camera if is_dropout else ():
        rig.spin_to(time.monotonic() + 0.2)  # Until its last message has been delivered.
        rig.disconnect(topic)
    for topic, recorded, data in bag.serialised({"/tf"} if is_dropout else bag.types):
        rig.spin_to(began + (recorded - bag.start) / NANOSECONDS)
        rig.publish(topic, data)
        sent[topic] += 1
        if topic == "/tf" and not sent[topic] % _RATE:
            memory.append(process.memory_info().rss / 1e6)
    noticed = "Nothing is arriving" in rig.heard["/diagnostics"][-1].status[0].message
    latencies = [result.latency for result in rig.heard["/scd/result"]]
    for messages in rig.heard.values():
        messages.clear()
    if is_dropout:
        rig.connect(camera)
    disk = sum(path.stat().st_size for path in home.rglob("*") if path.is_file()) / 1e6
    return Loop(float(np.median(memory)), disk, latencies, noticed)


def _judge(loops: list[Loop]) -> dict[str, bool]:
    dropouts = loops[_DROPOUT_EVERY // 2 :: _DROPOUT_EVERY]
    warm = loops[max(round(_WARM_UP * len(loops)), 1) :]
    low, high = min(loop.memory for loop in warm), max(loop.memory for loop in warm)
    latencies = 1000 * np.concatenate([loop.latencies for loop in warm])
    first, last = (np.percentile(part, 95) for part in np.array_split(latencies, 2))
    spread = "{:.0f}, {:.0f} and {:.0f}".format(*np.percentile(latencies, [50, 99, 100]))
    growth = (warm[-1].disk - warm[0].disk) / len(warm)
    return {
        f"memory from {low:.0f} to {high:.0f} MB": high <= _MEMORY_DRIFT * low,
        f"latency at p50, p99 and worst {spread} ms; p95 by half {first:.0f}, {last:.0f} ms": (
            last <= _LATENCY_DRIFT * first
        ),
        # Each loop raises and clears an event, whose record is kept.
        f"disk from {warm[0].disk:.1f} to {warm[-1].disk:.1f} MB": growth < 0.2,
        f"{len(dropouts)} dropouts, each reported": all(loop.noticed for loop in dropouts),
    }


def _account_for(sent: int, results: int, counters: dict[str, str]) -> dict[str, bool]:
    statuses = {status.value: int(counters[status.value]) for status in Status}
    fates = statuses | {name: int(counters[name]) for name in ("superseded", "skipped")}
    listed = ", ".join(f"{count} {name}" for name, count in fates.items() if count)
    return {
        f"{sent} frames sent, {counters['received']} received: {listed}": (
            sent == int(counters["received"]) == sum(fates.values())
        ),
        f"{results} results heard": results == sum(statuses.values()),
    }


if __name__ == "__main__":
    app()
