"""Writing a model as two ONNX graphs that take images of any working size."""

import warnings
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from terdnet_ros.models.terdnet import Encoded, TerdNet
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
    decoder = _traced(DecoderHalf(model), pair, decoder_inputs(_FEATURES), ["probability"])
    _save(decoder, facts, folder / DECODER)
    encoder = _traced(EncoderHalf(model), [image], ["image"], _FEATURES)
    if int8:
        quantise(encoder.graph)
    _save(encoder, facts, folder / ENCODER)


def _traced(
    half: nn.Module, example: Sequence[Tensor], inputs: Sequence[str], outputs: Sequence[str]
) -> onnx.ModelProto:
    axes = {name: _FREE_AXES[name.rpartition("_")[2]] for name in (*inputs, *outputs)}
    with warnings.catch_warnings(), BytesIO() as file:
        warnings.simplefilter("ignore")
        # torch's newer exporter takes ten times as long, which a first start would wait for.
        torch.onnx.export(
            half.eval(),
            tuple(example),
            file,  # type: ignore[arg-type]
            input_names=inputs,
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=_OPSET,
            dynamo=False,
        )
        return onnx.load_from_string(file.getvalue())


def _save(graph: onnx.ModelProto, facts: dict[str, str], path: Path) -> None:
    onnx.helper.set_model_props(graph, facts)
    onnx.save(graph, path)
