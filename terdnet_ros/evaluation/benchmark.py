"""Timing whole frames on a moving route, beside the encoder work of the paper's pipeline."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np

from terdnet_ros.config import MAX_WORKING_SIDE, Config
from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import ModelError
from terdnet_ros.evaluation.bench_route import first_lap, second_lap
from terdnet_ros.evaluation.datasets import Sets
from terdnet_ros.evaluation.metrics import Counts, average, score
from terdnet_ros.evaluation.pairs import try_pair
from terdnet_ros.frames import Frame, Result
from terdnet_ros.inputs.messages import decode_image
from terdnet_ros.inputs.writing import CAMERA_FRAME, TYPES, raw_image, result_message, serialised
from terdnet_ros.patrol import Patrol
from terdnet_ros.runtime.loading import load_engine
from terdnet_ros.timing import STAGES, Stage, stage, timed

Value = TypeVar("Value")
_PAPER_FRAMES = 3  # At most, on a CPU.


@dataclass(frozen=True)
class Case:
    name: str
    config: Config
    size: tuple[int, int]
    frames: int
    pairs: Sets | None = None
    at_paper_size: bool = False


@dataclass(frozen=True)
class Spread:
    """Milliseconds."""

    p50: float
    p95: float
    mean: float

    @classmethod
    def from_seconds(cls, seconds: Sequence[float]) -> "Spread":
        times = 1000 * np.array(seconds)
        p50, p95 = np.percentile(times, [50, 95]).tolist()
        return cls(p50, p95, float(times.mean()))


@dataclass(frozen=True)
class Run:
    name: str
    device: str
    frame: Spread
    frame_at_new_keyframe: Spread
    stages: dict[Stage, Spread]
    start_up_seconds: float
    peak_megabytes: float
    route_f1: float | None  # Pooled.
    pairs_f1: float | None  # The mean over the sets.


def cases(usual: Case, *, paper_size: bool) -> Iterator[Case]:
    def with_settings(name: str, **settings: object) -> Case:
        return replace(usual, name=name, config=usual.config.model_copy(update=settings))

    yield usual
    yield replace(with_settings("cold cache", feature_cache=0), pairs=None)
    if usual.config.precision != "float32":
        yield with_settings("float32", precision="float32")
    if paper_size:
        size = (MAX_WORKING_SIDE, MAX_WORKING_SIDE)
        yield Case("1024x1024", usual.config, size, usual.frames, at_paper_size=True)


def measure(case: Case) -> Run:
    """In a new process, so that start-up and memory are this case's own."""
    on_gpu = _apart(_compile, case.config).startswith("cuda")
    if case.at_paper_size and not on_gpu:
        case = replace(case, frames=min(case.frames, _PAPER_FRAMES))
    with TemporaryDirectory() as folder:
        with Patrol(Config(map_path=Path(folder), mode="map")) as patrol:
            for frame in first_lap(case.frames, case.size):
                patrol.process(frame)
        own = {"map_path": Path(folder), "events_path": None, "mode": "detect"}
        config = case.config.model_copy(update=own | {"map_frame": patrol.config.map_frame})
        return _apart(_drive, replace(case, config=config), time.time())


def stock_pair(config: Config) -> float:
    """Milliseconds for two float32 passes of segment_anything's own ViT-B at 1024 px."""
    return _apart(_stock_pair, config)


def peak_megabytes(process: int | str = "self") -> float:
    """getrusage would count the parent's peak too."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def _apart(function: Callable[..., Value], *arguments: Any) -> Value:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _compile(config: Config) -> str:
    return load_engine(config).description


def _drive(case: Case, launched: float) -> Run:
    detector = Detector(case.config)
    if case.at_paper_size:
        whole = {
            "working_pixels": MAX_WORKING_SIDE**2,
            "max_working_pixels": None,
            "input_size": None,
            "resolution": 0,
        }
        detector.engine.spec = detector.engine.spec.model_copy(update=whole)
    laps, counts = [], []
    with Patrol(case.config, detector) as patrol:
        start_up = time.time() - launched
        shots = second_lap(case.frames, case.size)
        patrol.load_ahead()
        for frame, truth in shots:
            result, seconds = _pass_through(patrol, frame)
            if result.change is None:
                raise ModelError(f"A benchmark frame was not compared: {result.detail}.")
            laps.append(seconds)
            counts.append(Counts.from_masks(result.change.mask, result.change.valid, truth))
    return Run(
        case.name,
        detector.engine.description,
        Spread.from_seconds([sum(lap.values()) for lap in laps]),
        Spread.from_seconds([sum(lap.values()) for lap in laps if lap["keyframe"]]),
        {name: Spread.from_seconds([lap[name] for lap in laps]) for name in STAGES},
        start_up,
        peak_megabytes(),
        score(counts).pooled_f1,
        _f1_on(case.pairs, detector) if case.pairs else None,
    )


def _pass_through(patrol: Patrol, frame: Frame) -> tuple[Result, dict[Stage, float]]:
    """From the bytes of an image message to those of the node's three answers."""
    arriving = serialised(raw_image(frame.stamp, frame.image))
    with timed() as seconds:
        with stage("decode"):
            image = decode_image(TYPES.deserialize_cdr(arriving, "sensor_msgs/msg/Image"))
        result = patrol.process(replace(frame, image=image))
        with stage("publish"):
            serialised(result_message(result, CAMERA_FRAME, 0))
            for mask in (result.change.mask, result.change.valid) if result.change else ():
                serialised(raw_image(frame.stamp, mask))
    return result, seconds


def _f1_on(sets: Sets, detector: Detector) -> float | None:
    return average(
        [score([try_pair(detector.detect, pair).counts for pair in own]) for own in sets.values()]
    ).f1


def _stock_pair(config: Config) -> float:
    import torch

    from terdnet_ros.models.sam import pretrained_vit
    from terdnet_ros.runtime.devices import choose_device

    device, spec = choose_device(config.device), load_engine(config).spec
    weights = config.encoder_weights if spec.architecture.encoder == "sam-b" else None
    stock = pretrained_vit("sam-b", weights).to(device).eval()
    image = torch.randn(1, 3, 1024, 1024, device=device)
    with torch.inference_mode():
        stock(image).cpu()  # To warm up.
        start = time.perf_counter()
        for _ in range(2):
            stock(image).cpu()
    return 1000 * (time.perf_counter() - start)
