"""An ONNX graph in ONNX Runtime: on any CPU, or through CUDA or TensorRT."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from terdnet_ros.errors import ModelError
from terdnet_ros.files import hash_files
from terdnet_ros.frames import Array
from terdnet_ros.runtime import cpu
from terdnet_ros.runtime.cache import cache_folder, mark_used
from terdnet_ros.runtime.engine import Graph

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It reads this as it is imported.
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import EPFail

_LOG = logging.getLogger(__name__)
_KEPT = 12  # Graphs whose TensorRT engines stay on disk.
_CPU, _CUDA, _TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))


def runs_on_gpu() -> bool:
    return _CUDA in onnxruntime.get_available_providers()


class OnnxGraph(Graph):
    def __init__(self, path: Path, gpu: int | None = None, *, half: bool = False) -> None:
        """`half` lets TensorRT compute in float16."""
        self._path, self._providers = path, _providers(path, gpu, half)
        self._session = session = self._started()
        self.facts = session.get_modelmeta().custom_metadata_map
        self._inputs = [given.name for given in session.get_inputs()]
        self.outputs = [output.name for output in session.get_outputs()]
        self.device = "cpu" if gpu is None else f"cuda:{gpu}"
        is_tensorrt = self._providers[0][0] == _TENSORRT
        precision = "float16" if half and is_tensorrt else self.facts.get("precision")
        self.arithmetic = f"{precision}, ONNX Runtime" + ", TensorRT" * is_tensorrt

    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        session = self._session
        try:
            return session.run(None, {name: inputs[name] for name in self._inputs})
        except EPFail as error:  # TensorRT builds an engine only when it sees a shape.
            if session.get_providers()[0] != _TENSORRT:
                raise
            self._session = self._without_tensorrt(error)
            return self.run(inputs)

    def _started(self) -> onnxruntime.InferenceSession:
        options, wanted = onnxruntime.SessionOptions(), self._providers[0][0]
        options.intra_op_num_threads = cpu.threads()
        # Threads that spin between two runs would take their cores from the rest of the robot.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            # Its own fallback would forget which GPU was chosen.
            session = onnxruntime.InferenceSession(
                self._path, options, self._providers, enable_fallback=False
            )
            session.disable_fallback()
            if session.get_providers()[0] != wanted:
                raise ModelError(f"ONNX Runtime could not start {wanted}; its log says why.")
        except Exception as error:  # Its errors share no other base.
            if wanted != _TENSORRT:
                raise
            return self._without_tensorrt(error)
        return session

    def _without_tensorrt(self, error: Exception) -> onnxruntime.InferenceSession:
        _LOG.warning("%s runs on CUDA, since TensorRT failed: %.300s", self._path.name, error)
        self._providers = [entry for entry in self._providers if entry[0] != _TENSORRT]
        return self._started()


def _providers(path: Path, gpu: int | None, half: bool) -> list[tuple[str, dict[str, Any]]]:
    if gpu is None:
        return [(_CPU, {})]
    plain = [(_CUDA, {"device_id": gpu}), (_CPU, {})]
    if _TENSORRT not in onnxruntime.get_available_providers():
        return plain
    tensorrt = {
        "device_id": gpu,
        "trt_fp16_enable": half,
        "trt_layer_norm_fp32_fallback": half,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(_engine_folder(path, half)),
    }
    return [(_TENSORRT, tensorrt), *plain]


def _engine_folder(graph: Path, half: bool) -> Path:
    """An engine is named for its tensors and not their values, so each graph has a folder."""
    content = hash_files(graph, *graph.parent.glob(f"{graph.name}.data"))
    folder = cache_folder("tensorrt") / f"{content[:32]}-float{16 if half else 32}"
    folder.mkdir(exist_ok=True)
    mark_used(folder, _KEPT)
    return folder
