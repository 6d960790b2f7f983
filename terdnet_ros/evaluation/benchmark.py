"""Timing a frame beside the encoder work of the paper's pipeline."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import cv2
import numpy as np
import torch

from terdnet_ros.alignment.lens import pixel_grid
from terdnet_ros.config import Config, ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import ModelError
from terdnet_ros.frames import Array, Camera, Frame, Status, sampled
from terdnet_ros.models.sam_weights import pretrained_vit_b
from terdnet_ros.models.terdnet import Encoded
from terdnet_ros.patrol import Patrol
from terdnet_ros.runtime.devices import choose_device
from terdnet_ros.runtime.engine import Engine

Value = TypeVar("Value")
_KEYFRAMES_IN_REACH = 6


@dataclass(frozen=True)
class Timings:
    """Medians, in seconds."""

    device: str
    frame: float
    around_network: float  # The part of a frame that is alignment, keyframe choice and regions.
    first_frame_at_keyframe: float
    stock_pair: float


class _TimedEngine(Engine):
    seconds = 0.0

    def encode(self, image: Array) -> Encoded:
        return self._timed(partial(super().encode, image))

    def compare(self, t0: Encoded, t1: Encoded) -> Array:
        return self._timed(partial(super().compare, t0, t1))

    def _timed(self, action: Callable[[], Value]) -> Value:
        start = time.perf_counter()
        value = action()
        self.seconds += time.perf_counter() - start
        return value


def benchmark(config: ModelConfig, size: tuple[int, int], keyframes: int) -> Timings:
    """Revisit some places, three frames at each, then run stock SAM on the same device."""
    engine = _TimedEngine.load(config)
    detector, places = Detector(config, engine), range(keyframes + 1)
    with TemporaryDirectory() as folder:
        with Patrol(Config(map_path=Path(folder), mode="map")) as patrol:
            for place, step in product(places, range(_KEYFRAMES_IN_REACH)):
                patrol.process(_frame(place, 0.16 * step, size))
        with Patrol(Config(map_path=Path(folder), mode="detect"), detector) as patrol:
            seconds = np.array(
                [
                    [_revisit(patrol, engine, _frame(p, -0.2, size)) for _ in range(3)]
                    for p in places
                ]
            )[1:]  # The first place warms the kernels up.
    frame, around_network = np.median(seconds[:, 1:], axis=(0, 1)).tolist()
    first = float(np.median(seconds[:, 0, 0]))
    return Timings(engine.description, frame, around_network, first, _stock_pair(config, detector))


def _revisit(patrol: Patrol, engine: _TimedEngine, frame: Frame) -> tuple[float, float]:
    """Seconds in all, and outside the network."""
    engine.seconds, start = 0, time.perf_counter()
    result = patrol.process(frame)
    seconds = time.perf_counter() - start
    if result.status is not Status.COMPARED:
        raise ModelError(f"A benchmark frame was not compared: {result.detail}.")
    return seconds, seconds - engine.seconds


def _frame(place: int, sideways: float, size: tuple[int, int]) -> Frame:
    """A scene with parallax and without depth, which costs alignment the most."""
    (width, height), pose = size, np.eye(4)
    pose[0, 3] = 10 * place + sideways
    places = pixel_grid(size)
    nearness = 0.25 + 0.07 * np.sin(7 * places / size).sum(axis=2)
    places[..., 0] += width * sideways * nearness
    K = np.array([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]])
    return Frame(
        time.monotonic_ns(), sampled(_clutter(place, size), places), pose, Camera(*size, K)
    )


def _stock_pair(config: ModelConfig, detector: Detector) -> float:
    """Two float32 passes of segment_anything's own ViT-B at 1024 px, after one to warm up."""
    device = choose_device(config.device)
    is_sam = detector.engine.spec.architecture.encoder == "sam-b"
    stock = pretrained_vit_b(config.encoder_weights if is_sam else None).to(device).eval()
    image = torch.randn(1, 3, 1024, 1024, device=device)
    with torch.inference_mode():
        return sum([_seconds(lambda: stock(image).cpu()) for _ in range(3)][1:])


def _clutter(seed: int, size: tuple[int, int]) -> Array:
    """Random boxes, which give alignment as many matches as a busy photo does."""
    rng = np.random.default_rng(seed)
    image = np.zeros((size[1], size[0], 3), np.uint8)
    for _ in range(1500):
        corner, extent = rng.uniform(-0.1, 1, 2) * size, rng.uniform(0.01, 0.12, 2) * size
        box = (*corner.astype(int).tolist(), *extent.astype(int).tolist())
        cv2.rectangle(image, box, rng.integers(256, size=3).tolist(), cv2.FILLED)
    return image


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
