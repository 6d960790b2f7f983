"""An ONNX graph in OpenVINO, the fastest runtime on x86 CPUs that have int8 instructions."""

import math
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from threading import Lock

from terdnet_ros.frames import Array
from terdnet_ros.runtime import cpu
from terdnet_ros.runtime.exported import Graph

# Without this module, OpenVINO does not report to its makers that it was imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

Shapes = tuple[tuple[int, ...], ...]
# Pixels. Above this, attention takes most of the time, and bfloat16 halves it. Below, it gains
# little and blurs the features.
_LARGE = 512 * 512


class OpenVinoGraph(Graph):
    """It is compiled for the first shape that it sees, which then runs a fifth faster.

    That takes seconds and a copy of the weights, so all other shapes share one compilation.
    """

    def __init__(self, path: Path) -> None:
        self._core, self._lock = openvino.Core(), Lock()
        self._model = model = self._core.read_model(path)
        self._compiled, self._first = cache(self._compile), Shapes()
        facts = model.get_rt_info(["framework"]).astype(dict)
        self.facts = {name: value.astype(str) for name, value in facts.items()}
        self.inputs = [given.any_name for given in model.inputs]
        self.outputs = [output.any_name for output in model.outputs]
        self.device, self.arithmetic = "cpu", f"{self.facts.get('precision')}, OpenVINO"

    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        shapes = tuple(inputs[name].shape for name in self.inputs)
        is_large = math.prod(shapes[0][1:3]) > _LARGE
        with self._lock:
            self._first = self._first or shapes
            compiled = self._compiled(shapes if shapes == self._first else (), is_large)
            return compiled(dict(inputs)).to_tuple()

    def _compile(self, shapes: Shapes, is_large: bool) -> openvino.CompiledModel:
        model = self._model.clone()
        if shapes:
            model.reshape(dict(zip(self.inputs, shapes, strict=True)))
        half = is_large and self.facts["precision"] == "int8" and cpu.has_any("avx512_bf16")
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if half else "f32",
            "INFERENCE_NUM_THREADS": cpu.threads(),
            "ENABLE_CPU_PINNING": False,  # The cores are shared with the rest of the robot.
        }
        return self._core.compile_model(model, "CPU", settings)
