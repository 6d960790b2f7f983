"""An ONNX graph in OpenVINO, the fastest runtime on x86 CPUs that have int8 instructions."""

import hashlib
import math
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from threading import Lock

import numpy as np

from terdnet_ros.frames import Array
from terdnet_ros.runtime import cpu
from terdnet_ros.runtime.cache import cache_folder, mark_used, read_arrays, write_arrays
from terdnet_ros.runtime.engine import Graph

# Without this module, OpenVINO does not report to its makers that it was imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

Shapes = tuple[tuple[int, ...], ...]
# Pixels. Above this, attention takes most of the time, and bfloat16 halves it. Below, it gains
# little and blurs the features.
_LARGE = 512 * 512
_KEPT = 12  # Compilations on disk.


class OpenVinoGraph(Graph):
    """It is compiled for the first shape that it sees, which then runs a fifth faster.

    That takes seconds and a copy of the weights, so all other shapes share one compilation.
    """

    def __init__(self, path: Path) -> None:
        self._core, self._lock = openvino.Core(), Lock()
        self._model = model = self._core.read_model(path)
        self._compiled, self._first = cache(self._restored), Shapes()
        self._blobs: list[Array] = []
        self._file = path.name, path.stat().st_mtime_ns
        facts = model.get_rt_info(["framework"]).astype(dict)
        self.facts = {name: value.astype(str) for name, value in facts.items()}
        self._inputs = [given.any_name for given in model.inputs]
        self.outputs = [output.any_name for output in model.outputs]
        self.device, self.arithmetic = "cpu", f"{self.facts.get('precision')}, OpenVINO"

    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        shapes = tuple(inputs[name].shape for name in self._inputs)
        is_large = math.prod(next(iter(inputs.values())).shape[1:3]) > _LARGE
        with self._lock:
            self._first = self._first or shapes
            compiled = self._compiled(shapes if shapes == self._first else (), is_large)
            return compiled([inputs[name] for name in self._inputs]).to_tuple()

    def _restored(self, shapes: Shapes, is_large: bool) -> openvino.CompiledModel:
        """OpenVINO's own cache has no bound, and lets one node read what another is writing."""
        half = is_large and self.facts["precision"] == "int8" and cpu.has_any("avx512_bf16")
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if half else "f32",
            "INFERENCE_NUM_THREADS": cpu.threads(),
            "ENABLE_CPU_PINNING": False,  # The cores are shared with the rest of the robot.
        }
        machine = openvino.__version__, sorted(cpu.flags())
        key = repr((self.facts, self._file, shapes, settings, machine))
        path = cache_folder("openvino") / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npz"
        if stored := read_arrays(path):
            self._blobs += stored  # The compiled model goes on reading its weights from there.
            blob = openvino.Tensor(stored[0], shared_memory=True)
            compiled = self._core.import_model(blob, "CPU", settings)
        else:
            compiled = self._core.compile_model(self._shaped(shapes), "CPU", settings)
            write_arrays(path, [np.frombuffer(compiled.export_model().getbuffer(), np.uint8)])
        mark_used(path, _KEPT)
        return compiled

    def _shaped(self, shapes: Shapes) -> openvino.Model:
        model = self._model.clone()
        if shapes:
            model.reshape(dict(zip(self._inputs, shapes, strict=True)))
        return model
