"""Running an exported model in ONNX Runtime. This needs no torch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import psutil

from terdnet_ros.errors import ModelError
from terdnet_ros.frames import Array
from terdnet_ros.models.spec import ModelSpec
from terdnet_ros.runtime.cache import cache_folder
from terdnet_ros.runtime.engine import Encoded, Engine

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It reads this as it is imported.
import onnxruntime

ENCODER, DECODER = "encoder.onnx", "decoder.onnx"
EXPORT_FORMAT = 1
_CPU, _CUDA, _TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))


def decoder_inputs(features: Sequence[str]) -> list[str]:
    return [f"{visit}_{name}" for visit in ("t0", "t1") for name in ("image", *features)]


def runs_on_gpu() -> bool:
    return _CUDA in onnxruntime.get_available_providers()


class OnnxEngine(Engine):
    def __init__(self, folder: Path, gpu: int | None = None, *, half: bool = False) -> None:
        """`half` lets TensorRT compute in float16."""
        threads, providers = _threads(), _providers(gpu, half)
        self._encoder, self._decoder = (
            _session(folder / name, threads, providers) for name in (ENCODER, DECODER)
        )
        facts = self._facts(folder)
        self.spec, self.stride = ModelSpec.model_validate_json(facts["spec"]), int(facts["stride"])
        self._inputs = decoder_inputs([output.name for output in self._encoder.get_outputs()])
        self._used = {given.name for given in self._decoder.get_inputs()}
        self._provider = provider = self._encoder.get_providers()[0]
        if gpu is not None and provider == _CPU:
            raise ModelError(f"ONNX Runtime could not start on cuda:{gpu}; its log says why.")
        self.precision = "float16" if half and provider == _TENSORRT else facts["precision"]
        hardware = f"cpu ({threads} threads" if gpu is None else f"cuda:{gpu} ({provider}"
        self.description = f"{hardware}, {self.precision}, ONNX Runtime)"
        self.identity = f"{facts['fingerprint']} {provider} {self.precision}"

    def encode(self, image: Array) -> Encoded:
        return [image[None], *self._encoder.run(None, {"image": image[None]})]

    def decode(self, t0: Encoded, t1: Encoded) -> Array:
        parts = zip(self._inputs, (*t0, *t1), strict=True)
        return self._decoder.run(None, {n: part for n, part in parts if n in self._used})[0][0]

    def warm_up(self, image: Array) -> None:
        if self._provider != _CPU:  # TensorRT builds its engine for the first size that it sees.
            encoded = self.encode(self.shrink(image))
            self.decode(encoded, encoded)

    def _facts(self, folder: Path) -> dict[str, str]:
        facts, other = (
            session.get_modelmeta().custom_metadata_map
            for session in (self._encoder, self._decoder)
        )
        if "terdnet_format" not in facts or facts != other:
            raise ModelError(f"The two graphs in {folder} are not from one `terdnet export`.")
        if (version := int(facts["terdnet_format"])) > EXPORT_FORMAT:
            raise ModelError(
                f"{folder} has export format {version}; upgrade terdnet_ros to use it."
            )
        return facts


def _threads() -> int:
    """Left to itself, the runtime overlooks a container's limit, and pins its threads."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    allowed = cv2.getNumberOfCPUs()
    return int(asked) if asked.isdigit() else min(allowed, psutil.cpu_count(False) or allowed)


def _providers(gpu: int | None, half: bool) -> list[Any]:
    if gpu is None:
        return [_CPU]
    tensorrt = {
        "device_id": gpu,
        "trt_fp16_enable": half,
        "trt_layer_norm_fp32_fallback": half,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(cache_folder("tensorrt")),
    }
    wanted = [(_TENSORRT, tensorrt), (_CUDA, {"device_id": gpu}), (_CPU, {})]
    return [entry for entry in wanted if entry[0] in onnxruntime.get_available_providers()]


def _session(path: Path, threads: int, providers: list[Any]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Threads that spin between two runs would take their cores from the rest of the robot.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(path, options, providers)
    except Exception as error:  # Its errors share no other base.
        raise ModelError(f"Cannot load {path}: {error!s:.300}") from error
