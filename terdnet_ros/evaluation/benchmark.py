"""Timing a frame beside the encoder work of the paper's pipeline."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch

from terdnet_ros.config import Config, ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import ModelError
from terdnet_ros.frames import Array, Camera, Frame, Status
from terdnet_ros.models.sam_weights import pretrained_vit_b
from terdnet_ros.patrol import Patrol
from terdnet_ros.runtime.devices import choose_device


@dataclass(frozen=True)
class Timings:
    """Medians, in seconds."""

    device: str
    frame: float
    first_frame_at_keyframe: float
    stock_pair: float


def benchmark(config: ModelConfig, size: tuple[int, int], keyframes: int) -> Timings:
    """Patrol a row of keyframes, three frames at each, then run stock SAM on the same device."""
    detector = Detector(config)
    camera = Camera(
        *size, np.array([[size[0], 0, size[0] / 2], [0, size[0], size[1] / 2], [0, 0, 1]])
    )
    route = []
    for place in range(keyframes + 1):
        pose = np.eye(4)
        pose[0, 3] = 10 * place
        route.append(Frame(place, _clutter(place, size), pose, camera))
    with TemporaryDirectory() as folder:
        with Patrol(Config(map_path=Path(folder), mode="map")) as patrol:
            for frame in route:
                patrol.process(frame)
        with Patrol(Config(map_path=Path(folder), mode="detect"), detector) as patrol:
            seconds = [
                [_seconds(partial(_revisit, patrol, frame, shift)) for shift in (8, 16, 24)]
                for frame in route
            ][1:]  # The first keyframe warms the kernels up.
    return Timings(
        detector.engine.description,
        frame=median(later for _, *rest in seconds for later in rest),
        first_frame_at_keyframe=median(first for first, *_ in seconds),
        stock_pair=_stock_pair(config, detector),
    )


def _revisit(patrol: Patrol, frame: Frame, shift: int) -> None:
    result = patrol.process(replace(frame, image=np.roll(frame.image, shift, axis=1)))
    if result.status is not Status.COMPARED:
        raise ModelError(f"A benchmark frame was not compared: {result.detail}.")


def _stock_pair(config: ModelConfig, detector: Detector) -> float:
    """Two float32 passes of segment_anything's own ViT-B at 1024 px, after one to warm up."""
    device = choose_device(config.device)
    is_sam = detector.engine.spec.architecture.encoder == "sam-b"
    stock = pretrained_vit_b(config.encoder_weights if is_sam else None).to(device).eval()
    image = torch.randn(1, 3, 1024, 1024, device=device)
    with torch.inference_mode():
        return sum([_seconds(lambda: stock(image).cpu()) for _ in range(3)][1:])


def _clutter(seed: int, size: tuple[int, int]) -> Array:
    """Random boxes, which give alignment as many keypoints as a busy photo does."""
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
