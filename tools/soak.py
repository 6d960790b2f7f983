"""The node under a looping 30 Hz bag of 1280x720, whose camera drops out and returns."""

import os
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import typer

from rig import Rig, isolate_dds, node_command, running
from terdnet_ros.config import Config
from terdnet_ros.evaluation.bench_route import shot
from terdnet_ros.frames import NANOSECONDS, Status
from terdnet_ros.sources import route_bag
from terdnet_ros.sources.bag import Bag

_RATE, _SIZE, _SPEED = 30, (1280, 720), 0.5
_LAP = 10 * _RATE  # Frames. The bag has one lap without a crate, and one with.
_IMAGE = "/camera/image_raw"
_DROPOUT_EVERY = 6  # Loops. The camera's publisher is gone for the whole of that loop.
_WARM_UP = 0.1  # Of the run, while caches fill.
_MEMORY_DRIFT, _LATENCY_DRIFT = 1.05, 1.5


@dataclass(frozen=True)
class Loop:
    memory: float  # The median, in MB.
    disk: float
    latencies: list[float]
    noticed: bool  # Whether the diagnostics said that images had stopped.


def main(minutes: float = 30, model: str = Config().model) -> None:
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
    with route_bag.RouteBag(path) as bag:
        for number in range(2 * _LAP):
            is_second, stamp = number >= _LAP, NANOSECONDS + number * NANOSECONDS // _RATE
            place = (number % _LAP * _SPEED / _RATE - 2, 0.1 * is_second)
            frame, _ = shot(number, place, _SIZE, has_crate=is_second)
            assert frame.camera
            link = route_bag.transform(stamp, "map", route_bag.CAMERA_FRAME, frame.pose)
            bag.write("/tf", stamp, link)
            bag.write(route_bag.CAMERA_INFO, stamp, route_bag.camera_info(stamp, frame.camera))
            bag.write(_IMAGE, stamp, route_bag.raw_image(stamp, frame.image))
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
    typer.run(main)
