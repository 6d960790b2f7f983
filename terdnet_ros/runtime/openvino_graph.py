"""An ONNX graph in OpenVINO, the fastest runtime on x86 CPUs that have int8 instructions."""

import math
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from threading import Lock

from terdnet_ros.frames import Array
from terdnet_ros.runtime import cpu
from terdnet_ros.runtime.exported import Graph

# Without this module, OpenVINO does not report to its makers that it was imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

_SHAPES = 4
# Pixels. Above this, attention takes most of the time, and bfloat16 halves it. Below, it gains
# little, and costs the default model a point of F1.
_LARGE = 512 * 512


class OpenVinoGraph(Graph):
    """Compiled once for each shape of its inputs, which then runs a quarter faster."""

    def __init__(self, path: Path) -> None:
        self._core, self._lock = openvino.Core(), Lock()
        self._model = model = self._core.read_model(path)
        self._compiled = lru_cache(_SHAPES)(self._compile)
        facts = model.get_rt_info(["framework"]).astype(dict)
        self.facts = {name: value.astype(str) for name, value in facts.items()}
        self.inputs = [given.any_name for given in model.inputs]
        self.outputs = [output.any_name for output in model.outputs]
        self.device, self.arithmetic = "cpu", f"{self.facts.get('precision')}, OpenVINO"

    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        with self._lock:
            compiled = self._compiled(*(inputs[name].shape for name in self.inputs))
            return compiled(dict(inputs)).to_tuple()

    def _compile(self, *shapes: tuple[int, ...]) -> openvino.CompiledModel:
        model = self._model.clone()
        model.reshape(dict(zip(self.inputs, shapes, strict=True)))
        is_large = math.prod(shapes[0][1:3]) > _LARGE
        half = is_large and self.facts["precision"] == "int8" and cpu.has_any("avx512_bf16")
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if half else "f32",
            "INFERENCE_NUM_THREADS": cpu.threads(),
            "ENABLE_CPU_PINNING": False,  # The cores are shared with the rest of the robot.
        }
        return self._core.compile_model(model, "CPU", settings)
