"""terdnet detect, map build, patrol and doctor."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from terdnet_ros.cli.options import progress, with_settings
from terdnet_ros.config import Config, EventConfig, InputConfig, MapConfig, ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.doctor import Finding, check_map, check_network, check_versions
from terdnet_ros.errors import InputError, NotAlignedError, UnusableImageError
from terdnet_ros.evaluation.run_log import EVENT_STORE, RunLog, make_room
from terdnet_ros.evaluation.run_scores import RunScores, Step, check_inputs, in_rows
from terdnet_ros.frames import Frame, Status
from terdnet_ros.images import read_rgb, write_image
from terdnet_ros.inputs.pairs import images_by_stem
from terdnet_ros.inputs.recording import Recording, open_recording
from terdnet_ros.inputs.writing import OutputBag
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.patrol import Patrol

Source = Annotated[
    Path,
    typer.Argument(metavar="BAG", help="A ROS 1 or ROS 2 bag, a video, or a folder of images."),
]
Start = Annotated[float, typer.Option(min=0, help="Skip this many seconds of the bag.")]
End = Annotated[float | None, typer.Option(min=0, help="Stop this many seconds into the bag.")]
Poses = Annotated[Path | None, typer.Option(help="For a folder: the camera's TUM or KITTI poses.")]
Intrinsics = Annotated[
    Path | None, typer.Option(help="For a folder: a file of fx fy cx cy, or of the 3x3 matrix.")
]
_ROUTE_SETTINGS = [*(n for n in MapConfig.model_fields if n != "mode"), *InputConfig.model_fields]
_PATROL_SETTINGS = [*_ROUTE_SETTINGS, *ModelConfig.model_fields, *EventConfig.model_fields]

_LOG = logging.getLogger(__name__)

_SETTINGS = ["model", "device", "runtime", "precision", "encoder_weights", "map_path", "mode"]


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
        _account_for(bag, figures := scores.summary([], 0), route)
    check_inputs(figures)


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
        last = route.finish()
        if output:
            output.add_events(last.raised, last.cleared)
        figures = log.finish(bag.resolve().name, route.map.store, route.events)
        _account_for(bag, figures, route)
    for name, value in in_rows(figures):
        print(f"{name}: {value}")
    print(f"Report: {out / 'report.html'}")
    check_inputs(figures)
    if truth and "masks" not in figures:
        raise InputError(f"No mask of {truth} has the stamp or the name of a frame.")


@with_settings([*_ROUTE_SETTINGS, *ModelConfig.model_fields, "events_path"])
def realign(
    bag: Source,
    config: Config,
    start: Start = 0,
    end: End = None,
    poses: Poses = None,
    intrinsics: Intrinsics = None,
) -> None:
    """Move keyframes, zones and events into the frame of a later lap, as after SLAM was redone."""
    config = config.model_copy(update={"mode": "detect"})
    with (
        open_recording(bag, config, (start, end), "", poses, intrinsics) as recording,
        Patrol(recording.config) as route,
    ):
        route.places.describe()
        for frame in progress(recording.frames, "Recognising", recording.count):
            if isinstance(frame, Frame):
                route.locate(frame)
        print(route.realign())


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


@with_settings(ModelConfig.model_fields)
def detect(
    t0: Annotated[Path, typer.Argument(exists=True, help="The earlier image, or a folder.")],
    t1: Annotated[Path, typer.Argument(exists=True, help="The later image, or a folder.")],
    out: Annotated[Path, typer.Option(help="A .png file, or a folder for one mask a pair.")],
    config: Config,
) -> None:
    """Write the change mask of two images, or of two folders matched by stem."""
    jobs = _jobs(t0, t1, out)
    detector = Detector(config)
    compared, unreadable = 0, False
    for before, after, mask in progress(jobs, "Comparing"):
        # An earlier run's files would pass for this one's.
        mask.unlink(missing_ok=True)
        _valid_beside(mask).unlink(missing_ok=True)
        try:
            earlier, later = read_rgb(before), read_rgb(after)
            change = detector.detect(earlier, later)
        except InputError as error:
            unreadable = True
            _LOG.error("%s", error)
        except (NotAlignedError, UnusableImageError) as error:
            _LOG.warning("%s and %s were not compared: %s.", before, after, error)
            write_image(_valid_beside(mask), np.zeros(later.shape[:2], np.uint8))
        else:
            compared += 1
            write_image(mask, change.mask)
            write_image(_valid_beside(mask), change.valid)
            print(
                f"{mask}: {change.changed_fraction:.1%} changed, {change.valid_fraction:.0%} seen"
            )
    if unreadable or not compared:
        raise typer.Exit(1)


def _jobs(t0: Path, t1: Path, out: Path) -> list[tuple[Path, Path, Path]]:
    if t0.is_dir() != t1.is_dir():
        raise InputError("Give two image files or two folders, not one of each.")
    if t0.is_dir():
        earlier, later = images_by_stem(t0), images_by_stem(t1)
        for stem in sorted(earlier.keys() ^ later.keys()):
            _LOG.warning(
                "%s has no partner and was not compared.", earlier.get(stem) or later[stem]
            )
        jobs = [(earlier[s], later[s], out / f"{s}.png") for s in later if s in earlier]
        inputs = [*earlier.values(), *later.values()]
        if not jobs:
            raise InputError(f"No image in {t0} has the same stem as one in {t1}.")
    else:
        if out.is_dir() or not out.suffix:
            out = out / f"{t1.stem}.png"
        if out.suffix.lower() != ".png":
            raise InputError(f"Masks are PNG files; --out must end in .png, not {out.suffix}.")
        jobs, inputs = [(t0, t1, out)], [t0, t1]
    outputs = {path.resolve() for _, _, mask in jobs for path in (mask, _valid_beside(mask))}
    if overwritten := outputs & {path.resolve() for path in inputs}:
        raise InputError(f"--out would overwrite the input {min(overwritten)}.")
    return jobs


def _valid_beside(mask: Path) -> Path:
    return mask.with_name(f"{mask.stem}.valid.png")


@with_settings([*_SETTINGS, *InputConfig.model_fields])
def doctor(
    config: Config,
    seconds: Annotated[
        float, typer.Option(min=0, max=600, help="Longest to listen to the robot. 0: not at all.")
    ] = 10,
) -> None:
    """Check versions, weights, device, map, topics, QoS and TF, and say how to fix them."""
    has_failed = False
    for finding in _findings(config, seconds):
        print(f"{finding.verdict:8}{finding.subject}: {finding.text}", flush=True)
        has_failed |= finding.verdict == "FAILED"
    raise typer.Exit(int(has_failed))


def _findings(config: Config, seconds: float) -> Iterator[Finding]:

    yield from check_versions()
    yield from check_network(config)
    yield from check_map(config)
    if not find_spec("rclpy"):
        yield Finding("ROS", "skipped", "Source it to check topics, QoS and TF too.")
        return
    from terdnet_ros.ros import probe

    yield from probe.check_ros()
    if seconds:
        yield from probe.check_robot(config, seconds)
