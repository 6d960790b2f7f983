"""Choosing what runs a model, and loading only that."""

import ctypes
import logging
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from terdnet_ros.config import ModelConfig
from terdnet_ros.errors import ModelError
from terdnet_ros.files import sha256_of
from terdnet_ros.models.weights_file import path_of
from terdnet_ros.runtime import cpu
from terdnet_ros.runtime.compiled import compiled, fingerprint_of
from terdnet_ros.runtime.engine import Engine
from terdnet_ros.runtime.exported import ENCODER, ExportedEngine, Graph

_LOG = logging.getLogger(__name__)


def is_export(model: str) -> bool:
    return (path_of(model) / ENCODER).is_file()


def sha256_of_weights(model: str) -> str:
    """For an export, of its files in the order of their names."""
    path = path_of(model)
    return sha256_of(*sorted(path.glob("*.onnx*")) if is_export(model) else [path])


def load_engine(config: ModelConfig) -> Engine:
    exported = is_export(config.model)
    if exported and config.runtime == "torch":
        raise ModelError(f"{config.model} is an ONNX export, which runtime torch cannot run.")
    gpu = _gpu(config)
    if exported:
        load = graph_loader(config, _onnx_gpu(config, gpu))
        engine: Engine = ExportedEngine(path_of(config.model), load)
    elif config.runtime == "torch" or (config.runtime == "auto" and gpu is not None):
        engine = _in_torch(config, gpu)
    else:
        engine = _compiled(config, _onnx_gpu(config, gpu))
    engine.spec = engine.spec.at(config.resolution, on_gpu=engine.description.startswith("cuda"))
    _LOG.info("Running %s on %s", config.model, engine.description)
    return engine


def _in_torch(config: ModelConfig, gpu: int | None) -> Engine:
    from terdnet_ros.models.weights import load_model  # torch takes seconds to load.
    from terdnet_ros.runtime.devices import choose_device, choose_dtype
    from terdnet_ros.runtime.torch_engine import TorchEngine

    device = choose_device("cpu" if gpu is None else config.device)
    dtype = choose_dtype(config.precision, device)
    model = load_model(config.model, config.encoder_weights)
    return TorchEngine(model, device, dtype, fingerprint_of(config))


def _compiled(config: ModelConfig, gpu: int | None) -> Engine:
    load, int8 = graph_loader(config, gpu), gpu is None and config.precision != "float32"
    folder = compiled(config, int8=int8)
    try:
        return ExportedEngine(folder, load)
    except ModelError as error:
        _LOG.warning("%s", error)
        return ExportedEngine(compiled(config, int8=int8, afresh=True), load)


def graph_loader(config: ModelConfig, gpu: int | None = None) -> Callable[[Path], Graph]:
    reduced = "int8" if gpu is None else "float16"
    if config.precision not in ("auto", "float32", reduced):
        raise ModelError(
            f"Here an ONNX graph runs in float32 or {reduced}, not {config.precision}."
        )
    runtime = config.runtime
    if runtime == "auto":
        # Without VNNI, OpenVINO's int8 is half as fast as ONNX Runtime's.
        suits = gpu is None and cpu.has_any("avx512_vnni", "avx_vnni") and find_spec("openvino")
        runtime = "openvino" if suits or not find_spec("onnxruntime") else "onnxruntime"
    if not find_spec(runtime):
        raise ModelError(f"{runtime} is not installed. Install it, or choose another runtime.")
    if runtime == "openvino":
        from terdnet_ros.runtime.openvino_graph import OpenVinoGraph

        return OpenVinoGraph
    from terdnet_ros.runtime.onnx_graph import OnnxGraph

    return partial(OnnxGraph, gpu=gpu, half=config.precision != "float32")


def _onnx_gpu(config: ModelConfig, gpu: int | None) -> int | None:
    if gpu is not None and config.runtime != "openvino" and find_spec("onnxruntime"):
        from terdnet_ros.runtime.onnx_graph import runs_on_gpu

        if runs_on_gpu():
            return gpu
    if gpu is not None and config.device != "auto":
        raise ModelError("An ONNX graph needs runtime onnxruntime and onnxruntime-gpu for CUDA.")
    return None


def _gpu(config: ModelConfig) -> int | None:
    """Its index. Unless torch is to run the model, it is asked only where there is a driver."""
    is_unlikely = config.device == "auto" and config.runtime != "torch" and not has_cuda_driver()
    if config.device == "cpu" or is_unlikely:
        return None
    from terdnet_ros.runtime.devices import choose_device, device_named

    # ONNX Runtime may have kernels for a GPU that torch has none for.
    device = (choose_device if config.device == "auto" else device_named)(config.device)
    return device.index or 0 if device.type == "cuda" else None


def has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
