"""Choosing what runs a model, and loading only that."""

import ctypes
import logging

from terdnet_ros.config import ModelConfig
from terdnet_ros.errors import ModelError
from terdnet_ros.models.weights_file import path_of
from terdnet_ros.runtime.compiled import compiled, fingerprint_of
from terdnet_ros.runtime.engine import Engine
from terdnet_ros.runtime.onnx_engine import ENCODER, OnnxEngine, runs_on_gpu

_LOG = logging.getLogger(__name__)


def load_engine(config: ModelConfig) -> Engine:
    if (path_of(config.model) / ENCODER).is_file():
        engine: Engine = _exported(config)
    elif config.runtime == "torch" or (config.runtime == "auto" and _gpu(config) is not None):
        engine = _in_torch(config)
    else:
        engine = _compiled(config)
    _LOG.info("Running %s on %s", config.model, engine.description)
    return engine


def _in_torch(config: ModelConfig) -> Engine:
    from terdnet_ros.models.weights import load_model  # torch takes seconds to load.
    from terdnet_ros.runtime.devices import choose_device, choose_dtype
    from terdnet_ros.runtime.torch_engine import TorchEngine

    device = choose_device(config.device)
    dtype = choose_dtype(config.precision, device)
    model = load_model(config.model, config.encoder_weights)
    return TorchEngine(model, device, dtype, fingerprint_of(config))


def _exported(config: ModelConfig) -> Engine:
    if config.runtime == "torch":
        raise ModelError(f"{config.model} is an ONNX export, which runtime torch cannot run.")
    gpu = _onnx_gpu(config)
    return OnnxEngine(path_of(config.model), gpu, half=config.precision != "float32")


def _compiled(config: ModelConfig) -> Engine:
    gpu = _onnx_gpu(config)
    int8, half = (gpu is None and config.precision != "float32"), config.precision != "float32"
    folder = compiled(config, int8=int8)
    try:
        return OnnxEngine(folder, gpu, half=half)
    except ModelError as error:
        _LOG.warning("%s", error)
        return OnnxEngine(compiled(config, int8=int8, afresh=True), gpu, half=half)


def _onnx_gpu(config: ModelConfig) -> int | None:
    gpu = None if config.device == "auto" and not runs_on_gpu() else _gpu(config)
    if gpu is not None and not runs_on_gpu():
        raise ModelError("This onnxruntime has no CUDA. Install onnxruntime-gpu in its place.")
    reduced = "int8" if gpu is None else "float16"
    if config.precision not in ("auto", "float32", reduced):
        raise ModelError(
            f"Here ONNX Runtime computes in float32 or {reduced}, not {config.precision}."
        )
    return gpu


def _gpu(config: ModelConfig) -> int | None:
    """Its index. torch is asked only where there is a driver."""
    if config.device == "cpu" or (config.device == "auto" and not _has_driver()):
        return None
    from terdnet_ros.runtime.devices import choose_device

    device = choose_device(config.device)
    return device.index or 0 if device.type == "cuda" else None


def _has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
