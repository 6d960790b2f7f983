"""Choosing what runs a model, and loading only that."""

import ctypes
import hashlib
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from terdnet_ros.config import ModelConfig
from terdnet_ros.errors import ModelError
from terdnet_ros.files import hash_files
from terdnet_ros.models.catalogue import find_weights, read_spec
from terdnet_ros.runtime import cpu
from terdnet_ros.runtime.cache import cache_folder, mark_used
from terdnet_ros.runtime.engine import ENCODER, Engine, ExportedEngine, Graph

_LOG = logging.getLogger(__name__)
_KEPT = 6
_PACKAGE = Path(__file__).parent.parent
_GRAPH_SOURCES = (
    "models/*.py",
    "runtime/export.py",
    "runtime/torch_engine.py",
    "runtime/quantisation.py",
)


def fingerprint_model(config: ModelConfig) -> str:
    """Of the weights, and of the code that makes a network of them."""
    weights = find_weights(config.model)
    read_spec(weights)
    digest = hashlib.sha256(weights.read_bytes())
    for source in sorted(path for pattern in _GRAPH_SOURCES for path in _PACKAGE.glob(pattern)):
        digest.update(source.read_bytes())
    if encoder := config.encoder_weights:
        # It is too large to read at each start. Loading says so if it is missing.
        stat = encoder.is_file() and (encoder.stat().st_size, encoder.stat().st_mtime_ns)
        digest.update(repr((encoder.resolve(), stat)).encode())
    return digest.hexdigest()[:32]


@contextmanager
def exporting(folder: Path, config: ModelConfig, *, int8: bool) -> Iterator[Path]:
    """Gives the export to be checked. It then appears as `folder`, whole or not at all."""
    with TemporaryDirectory(prefix=".partial_", dir=folder.parent) as scratch:
        partial = Path(scratch, "export")
        partial.mkdir()
        _export_apart(partial, config, "int8" if int8 else "float32")
        yield partial
        for path in partial.iterdir():
            with path.open("rb") as file:
                os.fsync(file.fileno())
        partial.rename(folder)


def compiled(config: ModelConfig, *, int8: bool, afresh: bool = False) -> Path:
    models = cache_folder("models")
    folder = models / f"{fingerprint_model(config)}-{'int8' if int8 else 'float32'}"
    if afresh:
        shutil.rmtree(folder, ignore_errors=True)
    if not folder.is_dir():
        _LOG.info("Compiling %s into %s. Later starts skip this.", config.model, models)
        try:
            with exporting(folder, config, int8=int8):
                pass
        except OSError as error:
            if not folder.is_dir():  # Or else another process was quicker.
                raise ModelError(
                    f"Cannot compile into {models}: {error}. Set TERDNET_CACHE to another folder."
                ) from error
    mark_used(folder, _KEPT)
    return folder


def _export_apart(folder: Path, config: ModelConfig, precision: str) -> None:
    """In a process of its own, since torch would keep a gigabyte of this one's memory for good."""
    arguments = (folder, fingerprint_model(config), precision, config.model, config.encoder_weights)
    # With -m, a module in the working directory would come before the installed one.
    code = (
        f"import sys; sys.path[:] = {sys.path!r}; import terdnet_ros.runtime.export as e; e.main()"
    )
    ended = subprocess.run(
        [sys.executable, "-c", code, *(str(argument or "") for argument in arguments)],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,  # Ctrl-C reaches only this process, which then ends that one.
    )
    if ended.returncode:
        unexplained = f"Compiling ended with status {ended.returncode}. Is memory short?"
        raise ModelError(ended.stdout.strip() or unexplained)


def is_export(model: str) -> bool:
    return (find_weights(model) / ENCODER).is_file()


def hash_weights(model: str) -> str:
    """For an export, of its files in the order of their names."""
    path = find_weights(model)
    return hash_files(*sorted(path.glob("*.onnx*")) if is_export(model) else [path])


def load_engine(config: ModelConfig) -> Engine:
    exported = is_export(config.model)
    if exported and config.runtime == "torch":
        raise ModelError(f"{config.model} is an ONNX export, which runtime torch cannot run.")
    gpu = _gpu(config)
    if exported:
        load = graph_loader(config, _onnx_gpu(config, gpu))
        engine: Engine = ExportedEngine(find_weights(config.model), load)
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
    return TorchEngine(model, device, dtype, fingerprint_model(config))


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
