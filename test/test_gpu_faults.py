"""GPUs that do not work. Stand-ins behave as torch's and ONNX Runtime's sources say."""

import shutil
from pathlib import Path

import onnx
import pytest
import torch

from samples import room
from terdnet_ros.config import ModelConfig
from terdnet_ros.errors import ModelError
from terdnet_ros.runtime import loading
from terdnet_ros.runtime.loading import compiled

FAST = ModelConfig(model="terdnet-fast")
onnx_graph = pytest.importorskip("terdnet_ros.runtime.onnx_graph")
TENSORRT, CUDA, CPU = (f"{name}ExecutionProvider" for name in ("Tensorrt", "CUDA", "CPU"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that torch cannot use")
def test_a_gpu_without_kernels_gives_way_to_the_cpu_unless_it_was_asked_for(monkeypatch, caplog):
    monkeypatch.setattr(loading, "has_cuda_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert loading.load_engine(FAST).description.startswith("cpu (int8")
    assert caplog.text.count("cannot compute on cuda") == 1
    with pytest.raises(ModelError, match="or choose cpu"):
        loading.load_engine(FAST.model_copy(update={"device": "cuda"}))


@pytest.fixture
def sessions(monkeypatch):
    """Each session's providers. All run on the CPU, and TensorRT fails at `sessions.fails_at`."""
    runtime = onnx_graph.onnxruntime

    class Sessions(list):
        fails_at = ""

    class Session(runtime.InferenceSession):
        def __init__(self, path, options, providers, **others):
            started.append(dict(providers))
            self.names = list(dict(providers))
            self.try_tensorrt("start")
            super().__init__(path, options, [CPU], **others)

        def try_tensorrt(self, moment):
            if TENSORRT in self.names and started.fails_at == moment:
                raise onnx_graph.EPFail("no engine")

        def get_providers(self):
            return self.names

        def run(self, *arguments):
            self.try_tensorrt("run")
            return super().run(*arguments)

    started = Sessions()
    monkeypatch.setattr(runtime, "InferenceSession", Session)
    monkeypatch.setattr(runtime, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    return started


@pytest.mark.parametrize("moment", ["start", "run"])
def test_when_tensorrt_fails_cuda_takes_over_on_the_same_gpu(sessions, moment):
    sessions.fails_at = moment
    graph = onnx_graph.OnnxGraph(compiled(FAST, int8=True) / "encoder.onnx", gpu=1)
    assert graph.run({"image": room()[None, :64, :64]})[0].any()
    assert sessions[1:] == [{CUDA: {"device_id": 1}, CPU: {}}]


def test_other_weights_in_the_same_graph_get_other_tensorrt_engines(sessions, tmp_path):
    path = Path(shutil.copy(compiled(FAST, int8=True) / "decoder.onnx", tmp_path))
    model = onnx.load(path)
    weight = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    for values in (weight.raw_data, weight.raw_data, bytes(len(weight.raw_data))):
        weight.raw_data = values
        onnx.save(model, path)
        onnx_graph.OnnxGraph(path, gpu=0)
    first, again, adapted = (session[TENSORRT]["trt_engine_cache_path"] for session in sessions)
    assert first == again != adapted
