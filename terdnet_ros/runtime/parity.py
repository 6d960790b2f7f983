"""Checking an export against the network that it came from."""

from pathlib import Path

import cv2
import numpy as np
import torch

from terdnet_ros.config import ModelConfig
from terdnet_ros.errors import ModelError
from terdnet_ros.frames import Array
from terdnet_ros.models.weights import load_model
from terdnet_ros.runtime.exported import ExportedEngine
from terdnet_ros.runtime.loading import graph_loader

_ALLOWED = {"float32": 1e-4, "int8": 2e-2}


def departure_from_torch(folder: Path, config: ModelConfig) -> float:
    """The mean difference of their scores. Raises if it is more than rounding explains."""
    engine = ExportedEngine(folder, graph_loader(ModelConfig()))
    model = load_model(config.model, config.encoder_weights)
    pair = [engine.shrink(image) for image in _pair()]
    t0, t1 = (torch.from_numpy(image)[None] for image in pair)
    expected = model.compare(model.encode(t0, keyframe=True), model.encode(t1))
    scores = engine.compare(engine.encode(pair[0], keyframe=True), engine.encode(pair[1]))
    departure = float(np.abs(scores - expected[0].numpy()).mean())
    if not departure <= _ALLOWED[engine.facts["precision"]]:
        raise ModelError(f"The export's scores differ from torch's by {departure:.1g} on average.")
    return departure


def _pair() -> tuple[Array, Array]:
    """Of another shape than the one that was traced."""
    blotches = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)
    before = cv2.resize(blotches, (640, 480), interpolation=cv2.INTER_CUBIC)
    return before, cv2.rectangle(before.copy(), (200, 150, 180, 140), (200, 60, 40), cv2.FILLED)
