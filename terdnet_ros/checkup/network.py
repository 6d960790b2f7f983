"""Whether the model is at hand, and runs on this machine."""

import time
from collections.abc import Iterator

from terdnet_ros.checkup.finding import Finding
from terdnet_ros.config import Config
from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import ModelError, explained
from terdnet_ros.evaluation.bench_route import shot
from terdnet_ros.models.hub import SOURCES
from terdnet_ros.models.weights_file import path_of, read_spec
from terdnet_ros.runtime.loading import has_cuda_driver, is_export

_SIZE = (640, 480)
_SLOW = 1.0  # Seconds. Events need about a frame a second.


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
    path = path_of(config.model)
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
    reference, began = detector.prepare(before), time.perf_counter()
    detector.compare(reference, after, same_view=True)
    return time.perf_counter() - began
