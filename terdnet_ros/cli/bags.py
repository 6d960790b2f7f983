"""terdnet map build and terdnet patrol."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from terdnet_ros.cli.options import with_settings
from terdnet_ros.cli.output import progress
from terdnet_ros.config import Config, EventConfig, InputConfig, MapConfig, ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.output_bag import OutputBag
from terdnet_ros.evaluation.run_log import EVENT_STORE, RunLog, make_room
from terdnet_ros.evaluation.run_scores import RunScores, Step, in_rows
from terdnet_ros.frames import Frame, Status
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.patrol import Patrol
from terdnet_ros.sources.recording import Recording, open_recording

Source = Annotated[
    Path, typer.Argument(metavar="BAG", help="A ROS 1 or ROS 2 bag, or a folder of images.")
]
Start = Annotated[float, typer.Option(min=0, help="Skip this many seconds of the bag.")]
End = Annotated[float | None, typer.Option(min=0, help="Stop this many seconds into the bag.")]
Poses = Annotated[Path | None, typer.Option(help="For a folder: the camera's TUM or KITTI poses.")]
Intrinsics = Annotated[
    Path | None, typer.Option(help="For a folder: a file of fx fy cx cy, or of the 3x3 matrix.")
]
_ROUTE_SETTINGS = [*(n for n in MapConfig.model_fields if n != "mode"), *InputConfig.model_fields]
_PATROL_SETTINGS = [*_ROUTE_SETTINGS, *ModelConfig.model_fields, *EventConfig.model_fields]


@with_settings(_ROUTE_SETTINGS)
def build(
    bag: Source,
    config: Config,
    start: Start = 0,
    end: End = None,
    poses: Poses = None,
    intrinsics: Intrinsics = None,
) -> None:
    """Record a route's keyframes. An existing map keeps its own and gains the new places."""
    config, scores = config.model_copy(update={"mode": "map"}), RunScores()
    with (
        open_recording(bag, config, (start, end), "", poses, intrinsics) as recording,
        Patrol(recording.config) as route,
    ):
        for step in _steps(route, recording):
            scores.add(step)
        _account_for(bag, scores.summary([], 0), route)


@with_settings([name for name in _PATROL_SETTINGS if name not in ("appearance", "events_path")])
def patrol(
    bag: Source,
    out: Annotated[Path, typer.Option(help="Folder for the masks, events and report.")],
    config: Config,
    start: Start = 0,
    end: End = None,
    truth: Annotated[str, typer.Option(help="A topic or a folder of true masks.")] = "",
    objects: Annotated[Path | None, typer.Option(help="True objects, as in truth.json.")] = None,
    out_bag: Annotated[Path | None, typer.Option(help="Also write the outputs as a bag.")] = None,
    poses: Poses = None,
    intrinsics: Intrinsics = None,
) -> None:
    """Compare every frame of a route with a map, which is only read, and write a report."""
    config = config.model_copy(update={"mode": "detect", "events_path": None})
    with ExitStack() as stack:
        recording = stack.enter_context(
            open_recording(bag, config, (start, end), truth, poses, intrinsics)
        )
        config, scores = recording.config, RunScores(recording.truth, objects)
        output = out_bag and OutputBag(out_bag, recording.camera_frame, config.map_frame)
        # A wrong map or model must fail before an earlier run is removed.
        KeyframeMap(config).close()
        detector = Detector(config)
        make_room(out)
        own = config.model_copy(update={"events_path": out / EVENT_STORE})
        route, log = stack.enter_context(Patrol(own, detector)), RunLog(out, config, scores)
        if output:
            stack.enter_context(output)
        for step in _steps(route, recording):
            log.add(step)
            if output and step.result:
                output.add_result(step.result, step.latency)
        figures = log.finish(bag.resolve().name, route.events.events(), route.coverage)
        _account_for(bag, figures, route)
    for name, value in in_rows(figures):
        print(f"{name}: {value}")
    print(f"Report: {out / 'report.html'}")
    if truth and "masks" not in figures:
        raise InputError(f"No mask of {truth} has the stamp or the name of a frame.")


def _steps(route: Patrol, recording: Recording) -> Iterator[Step]:
    for frame in progress(recording.frames, "Replaying", recording.count):
        began = time.perf_counter()
        result = route.process(frame) if isinstance(frame, Frame) else frame
        yield Step(frame, result, time.perf_counter() - began)


def _account_for(path: Path, figures: Mapping[str, Any], route: Patrol) -> None:
    counts = figures["frames"]
    for status, count in counts.items():
        detail = figures["last_details"].get(status) if status != Status.RECORDED else None
        print(f"{status}: {count} frames" + (f" (last: {detail})" if detail else ""))
    print(f"The map in {route.config.map_path} has {len(route.map)} keyframes.")
    if not counts:
        raise InputError(f"{path} has no image between --start and --end.")
    if not any(Status(status).is_success for status in counts):
        raise InputError(f"No frame of {path} could be used.")
