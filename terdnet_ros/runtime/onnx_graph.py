"""An ONNX graph in ONNX Runtime: on any CPU, or through CUDA or TensorRT."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from terdnet_ros.errors import ModelError
from terdnet_ros.frames import Array
from terdnet_ros.runtime import cpu
from terdnet_ros.runtime.cache import cache_folder
from terdnet_ros.runtime.exported import Graph

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It reads this as it is imported.
import onnxruntime

_CPU, _CUDA, _TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))


def runs_on_gpu() -> bool:
    return _CUDA in onnxruntime.get_available_providers()


class OnnxGraph(Graph):
    def __init__(self, path: Path, gpu: int | None = None, *, half: bool = False) -> None:
        """`half` lets TensorRT compute in float16."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cpu.threads()
        # Threads that spin between two runs would take their cores from the rest of the robot.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = session = onnxruntime.InferenceSession(path, options, _providers(gpu, half))
        provider = session.get_providers()[0]
        if gpu is not None and provider == _CPU:
            raise ModelError(f"ONNX Runtime could not start on cuda:{gpu}; its log says why.")
        self.facts = session.get_modelmeta().custom_metadata_map
        self._inputs = [given.name for given in session.get_inputs()]
        self.outputs = [output.name for output in session.get_outputs()]
        self.device = "cpu" if gpu is None else f"cuda:{gpu}"
        precision = "float16" if half and provider == _TENSORRT else self.facts.get("precision")
        self.arithmetic = f"{precision}, ONNX Runtime" + ", TensorRT" * (provider == _TENSORRT)

    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        return self._session.run(None, {name: inputs[name] for name in self._inputs})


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
