"""Checking that the libraries, the network and the map are fit for a patrol."""

import os
import platform
import shutil
import time
from collections.abc import Iterator
from contextlib import closing
from importlib import import_module
from typing import Literal, NamedTuple

from terdnet_ros.alignment.aligner import Shot, align_pair
from terdnet_ros.config import Config
from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import MapError, ModelError, explained
from terdnet_ros.evaluation.bench_route import shot
from terdnet_ros.geometry.view import View
from terdnet_ros.mapping.database import is_writable
from terdnet_ros.mapping.keyframe_map import check_suitable
from terdnet_ros.mapping.store import FILE_NAME, KeyframeStore
from terdnet_ros.models.catalogue import find_weights, read_spec
from terdnet_ros.models.hub import SOURCES
from terdnet_ros.runtime.loading import has_cuda_driver, is_export
from terdnet_ros.version import __version__

_LIBRARIES = {
    "numpy": "NumPy",
    "cv2": "OpenCV",
    "torch": "torch",
    "torchvision": "torchvision",
    "onnx": "ONNX",
    "onnxscript": "ONNX Script",
}
_OLDEST_TORCH = (2, 8)

_LOW = 1e9  # Bytes.

_SIZE = (640, 480)
_SLOW = 1.0  # Seconds. Events need about a frame a second.


class Finding(NamedTuple):
    subject: str
    verdict: Literal["ok", "skipped", "warning", "FAILED"]
    text: str  # What was found and, if that is wrong, what to do.


def check_versions() -> Iterator[Finding]:
    versions = {"terdnet_ros": __version__, "Python": platform.python_version()}
    for module, name in _LIBRARIES.items():
        try:
            versions[name] = import_module(module).__version__
        except Exception as error:  # A build for another NumPy or torch fails in any way.
            cure = "Install a build that fits the others, or run tools/install.py in a new folder."
            yield Finding("versions", "FAILED", f"{name} does not load: {error!s:.200}. {cure}")
    yield Finding("versions", "ok", ", ".join(f"{name} {v}" for name, v in versions.items()))
    if "torch" in versions and tuple(map(int, versions["torch"].split(".")[:2])) < _OLDEST_TORCH:
        yield Finding("versions", "FAILED", "torch before 2.8 cannot compile a model. Upgrade it.")


def check_map(config: Config) -> Iterator[Finding]:
    file = config.map_path.absolute() / FILE_NAME
    existing = next(folder for folder in file.parents if folder.exists())
    if config.records and not (
        is_writable(file) if file.exists() else os.access(existing, os.W_OK)
    ):
        cure = "Allow writing, or choose another map_path or mode detect."
        yield Finding("map", "FAILED", f"{existing} is read-only. {cure}")
    elif config.records and not file.exists():
        yield Finding("map", "ok", f"The first drive will be recorded in {config.map_path}.")
    else:
        yield _stored(config)
    if (free := shutil.disk_usage(existing).free) < _LOW:
        text = f"Only {free / 1e6:.0f} MB are free in {existing}, and a full disk ends the node."
        yield Finding("map", "warning", f"{text} Free some space.")


def _stored(config: Config) -> Finding:
    try:
        with closing(KeyframeStore(config.map_path)) as store:
            count, caveat = len(store.poses()[0]), ""
            # Recording gives a blank map its frame anew.
            if not (config.records and store.is_blank):
                caveat = check_suitable(store, count, config, is_same_run=False)
    except MapError as error:
        return Finding("map", "FAILED", str(error))
    if caveat:
        return Finding("map", "warning", caveat)
    return Finding("map", "ok", f"{config.map_path} has {count} keyframes.")


def check_network(config: Config) -> Iterator[Finding]:
    """Nothing is downloaded."""
    yield (weights := _weights(config))
    if weights.verdict != "ok":
        yield Finding("device", "skipped", "It is tried once the weights are here.")
        return
    try:
        detector = Detector(config)
        seconds = _seconds_a_frame(detector)
    except Exception as error:  # Whatever would end the node.
        yield Finding("device", "FAILED", explained(error) or f"The model fails: {error!r:.300}")
        return
    device = detector.engine.description
    text = f"{device}; a comparison takes {1000 * seconds:.0f} ms."
    if config.device == "auto" and device.startswith("cpu") and has_cuda_driver():
        cure = "Install a CUDA build of torch that fits the driver; on a Jetson, NVIDIA's."
        yield Finding("device", "warning", f"{text} NVIDIA's driver is there but unused. {cure}")
    elif seconds > _SLOW:
        yield Finding("device", "warning", f"{text} Drive slowly, or use model terdnet-fast.")
    else:
        yield Finding("device", "ok", text)


def _weights(config: Config) -> Finding:
    path = find_weights(config.model)
    if is_export(config.model):
        return Finding("weights", "ok", f"{path} is an export, which needs no other file.")
    try:
        shape = read_spec(path).architecture
    except ModelError as error:
        return Finding("weights", "FAILED", str(error))
    source = SOURCES.get(shape.encoder)
    if config.encoder_weights and not config.encoder_weights.is_file():
        return Finding(
            "weights", "FAILED", f"encoder_weights: {config.encoder_weights} is no file."
        )
    if source and not (config.encoder_weights or shape.tuning == "full" or source.cached()):
        text = f"The first start has to download {source.repository}. Is there no network?"
        return Finding("weights", "warning", f"{text} {source.by_hand}")
    return Finding("weights", "ok", f"{config.model}, with the encoder {shape.encoder}.")


def _seconds_a_frame(detector: Detector) -> float:
    before, after = (shot(0, (0, 0), _SIZE, has_crate=has)[0].image for has in (False, True))
    detector.engine.warm_up(before)
    engine = detector.engine
    keyframe = Shot(before, engine.shrink(before), View.from_image(before))
    encoded, began = engine.encode(keyframe.working, keyframe=True), time.perf_counter()
    live = Shot(after, engine.shrink(after), View.from_image(after))
    detector.propose(encoded, align_pair(keyframe, live, "parallax", same_view=True))
    return time.perf_counter() - began
