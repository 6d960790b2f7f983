"""Writing a model as ONNX graphs that take images of any working size."""

import logging
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import torch
from torch import Tensor, nn

from terdnet_ros.config import ModelConfig
from terdnet_ros.errors import ModelError, explained
from terdnet_ros.frames import Array
from terdnet_ros.models.network import Network
from terdnet_ros.models.weights import load_model
from terdnet_ros.runtime.engine import (
    DECODER,
    ENCODER,
    EXPORT_FORMAT,
    KEYFRAME_ENCODER,
    ExportedEngine,
    decoder_inputs,
)
from terdnet_ros.runtime.loading import graph_loader
from terdnet_ros.runtime.quantisation import quantise
from terdnet_ros.runtime.torch_engine import DecoderModule, EncoderModule

_OPSET = 20
# Rows and columns. Both exceed SAM's window, since torch would take a count of one for a constant.
_EXAMPLE_TOKENS = 15, 17
_LARGEST_FILE = 1.9e9  # Protobuf's limit. A larger graph keeps its weights beside it.

_ALLOWED = {"float32": 1e-4, "int8": 2e-2}


def export(model: Network, folder: Path, fingerprint: str, *, int8: bool) -> None:
    """Takes over `model`. Only linear layers are rounded, so a ResNet stays in float32."""
    int8 = int8 and any(isinstance(layer, nn.Linear) for layer in model.encoder.modules())
    facts = {
        "terdnet_format": str(EXPORT_FORMAT),
        "spec": model.spec.model_dump_json(),
        "stride": str(model.stride),
        "precision": "int8" if int8 else "float32",
        "fingerprint": fingerprint,
    }
    encoders = {ENCODER: False}
    if model.has_keyframe_encoder:
        encoders[KEYFRAME_ENCODER], facts["keyframe_encoder"] = True, KEYFRAME_ENCODER
    is_fixed = getattr(model.spec.architecture, "fusion", "") == "global"
    height, width = (tokens * model.stride for tokens in _EXAMPLE_TOKENS)
    width, height = (is_fixed and model.spec.input_size) or (width, height)
    image, whole = torch.zeros(1, height, width, 3, dtype=torch.uint8), (1, 2)

    def free(axes: tuple[int, int]) -> dict[int, Any]:
        return {} if is_fixed else dict.fromkeys(axes, torch.export.Dim.DYNAMIC)

    # torch would take one tensor given twice for one input.
    pair = [*model.encode(image, keyframe=True), *model.encode(image.clone())]
    t0, t1 = (model.feature_axes(keyframe=keyframe) for keyframe in (True, False))
    shapes = (tuple(map(free, [whole, *t0.values(), whole, *t1.values()])),)
    decoder = _traced(DecoderModule(model), pair, shapes, decoder_inputs(t0, t1), ["probability"])
    _save(decoder, facts, folder / DECODER)
    for name, keyframe in encoders.items():
        half, outputs = EncoderModule(model, keyframe=keyframe), t0 if keyframe else t1
        encoder = _traced(half, [image], (free(whole),), ["image"], list(outputs))
        if int8:
            quantise(encoder.graph)
        _save(encoder, facts, folder / name)


def _traced(
    half: nn.Module,
    example: Sequence[Tensor],
    shapes: tuple[Any, ...],
    inputs: Sequence[str],
    outputs: Sequence[str],
) -> onnx.ModelProto:
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        traced = torch.export.export(
            half.eval(), tuple(example), dynamic_shapes=shapes, strict=False
        )
        program = torch.onnx.export(
            traced,
            input_names=inputs,
            output_names=outputs,
            opset_version=_OPSET,
            dynamo=True,
            optimize=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    return model


def _save(graph: onnx.ModelProto, facts: dict[str, str], path: Path) -> None:
    onnx.helper.set_model_props(graph, facts)
    is_large = sum(len(tensor.raw_data) for tensor in graph.graph.initializer) > _LARGEST_FILE
    onnx.save(graph, path, save_as_external_data=is_large, location=f"{path.name}.data")


def main() -> None:
    """For a process of its own. It prints what went wrong."""
    folder, fingerprint, precision, name, weights = sys.argv[1:]
    logging.disable(logging.WARNING)  # The exporter remarks on operators that no network here has.
    try:
        model = load_model(name, Path(weights) if weights else None)
        export(model, Path(folder), fingerprint, int8=precision == "int8")
    except Exception as error:
        print(explained(error) or f"Compiling failed: {error!r:.300}")
        sys.exit(1)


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
