"""What the node costs beyond the library, and what a large map costs, over real DDS."""

import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer

from revisit import crowd, record
from rig import Rig, isolate_dds, node_command, running
from terdnet_ros.cli.output import print_table
from terdnet_ros.config import Config
from terdnet_ros.evaluation.bench_route import first_lap, second_lap
from terdnet_ros.evaluation.benchmark import Spread, peak_megabytes
from terdnet_ros.frames import Array, Frame
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.patrol import Patrol
from terdnet_ros.sources import route_bag

_TOPICS = {
    "/camera/image_raw": "sensor_msgs/msg/Image",
    "/camera/camera_info": "sensor_msgs/msg/CameraInfo",
    "/pose": "geometry_msgs/msg/PoseStamped",
}


def main(
    model: str = Config().model,
    keyframes: int = 100_000,
    frames: int = 100,
    width: int = 1280,
    height: int = 720,
) -> None:
    isolate_dds()
    with TemporaryDirectory() as folder:
        config = Config(map_path=Path(folder), mode="detect", model=model)
        record(config.map_path, first_lap(frames, (width, height)))
        with Patrol(config) as patrol:
            patrol.load_ahead()  # So that the node finds the route's features on disk.
        poses = crowd(config.map_path, keyframes)
        rows = [*_map_figures(config, poses), *_node_figures(config, frames, (width, height))]
    print_table(("", "p50", "p95"), rows)


def _map_figures(config: Config, poses: Array) -> list[tuple[object, ...]]:
    start, seconds = time.perf_counter(), []
    with closing(KeyframeMap(config)) as keyframes:
        opening = time.perf_counter() - start
        for pose in poses[:: len(poses) // 500 + 1]:
            start = time.perf_counter()
            keyframes.move_to(pose)
            seconds.append(time.perf_counter() - start)
    return [("open the map, s", f"{opening:.2f}", None), _row("look-up, ms", seconds)]


def _node_figures(config: Config, frames: int, size: tuple[int, int]) -> list[tuple[object, ...]]:
    settings = {name: getattr(config, name) for name in ("map_path", "mode", "model")}
    command = node_command(**settings, pose_topic="/pose", pose_frame=route_bag.CAMERA_FRAME)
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
    rig.publish("/camera/camera_info", route_bag.camera_info(frame.stamp, frame.camera))
    rig.publish("/pose", route_bag.pose_stamped(frame.stamp, frame.pose))
    latency = rig.show("/camera/image_raw", route_bag.raw_image(frame.stamp, frame.image)).latency
    seconds = time.perf_counter() - rig.last_sent
    rig.heard["/scd/change_mask"].clear()
    rig.heard["/scd/valid_mask"].clear()
    return latency, seconds


def _row(name: str, seconds: "Array | list[float]") -> tuple[object, ...]:
    spread = Spread.of(list(seconds))
    return name, f"{spread.p50:.2f}", f"{spread.p95:.2f}"


if __name__ == "__main__":
    typer.run(main)
