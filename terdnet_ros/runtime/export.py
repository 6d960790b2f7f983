"""Writing a model as two ONNX graphs that take images of any working size."""

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from terdnet_ros.errors import TerdnetError
from terdnet_ros.models.terdnet import Encoded, TerdNet
from terdnet_ros.models.weights import load_model
from terdnet_ros.runtime.exported import DECODER, ENCODER, EXPORT_FORMAT, decoder_inputs
from terdnet_ros.runtime.halves import DecoderHalf, EncoderHalf
from terdnet_ros.runtime.quantisation import quantise

_OPSET = 17
_FEATURES = list(Encoded._fields[1:])
_FREE_AXES = {
    "image": {1: "height", 2: "width"},
    "probability": {1: "height", 2: "width"},
    "features": {1: "rows", 2: "columns"},
    "projected": {2: "rows", 3: "columns"},
}


def export(model: TerdNet, folder: Path, fingerprint: str, *, int8: bool) -> None:
    """Takes over `model`."""
    stride = model.encoder.stride
    image = torch.zeros(1, 3 * stride, 5 * stride, 3, dtype=torch.uint8)
    encoded = model.encode(image)
    facts = {
        "terdnet_format": str(EXPORT_FORMAT),
        "spec": model.spec.model_dump_json(),
        "stride": str(stride),
        "precision": "int8" if int8 else "float32",
        "fingerprint": fingerprint,
    }
    # The tracer would take one tensor given twice for one input.
    pair = [*encoded, *(part.clone() for part in encoded)]
    _trace(DecoderHalf(model), pair, decoder_inputs(_FEATURES), ["probability"], folder / DECODER)
    _trace(EncoderHalf(model), [image], ["image"], _FEATURES, folder / ENCODER)
    for name in (DECODER, ENCODER):
        graph = onnx.load(folder / name)
        if int8 and name == ENCODER:
            quantise(graph.graph)
        onnx.helper.set_model_props(graph, facts)
        onnx.save(graph, folder / name)


def _trace(
    half: nn.Module, example: Sequence[Tensor], inputs: list[str], outputs: list[str], path: Path
) -> None:
    axes = {name: _FREE_AXES[name.rpartition("_")[2]] for name in (*inputs, *outputs)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # torch's newer exporter takes ten times as long, which a first start would wait for.
        torch.onnx.export(
            half.eval(),
            tuple(example),
            path,
            input_names=inputs,
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=_OPSET,
            dynamo=False,
        )


def main() -> None:
    """For a process of its own. It prints what went wrong."""
    folder, fingerprint, precision, name, weights = sys.argv[1:]
    try:
        model = load_model(name, Path(weights) if weights else None)
        export(model, Path(folder), fingerprint, int8=precision == "int8")
    except (TerdnetError, OSError) as error:
        print(error)
        sys.exit(1)
