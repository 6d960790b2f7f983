"""The test's two patrols in this process, sharing one network."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from terdnet_ros.config import Config, ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.frames import Array
from terdnet_ros.patrol import Patrol
from terdnet_ros.robustness.trial import Subject, subject_settings
from terdnet_ros.runtime.engine import Encoded, Engine


class _RememberingEngine(Engine):
    """Both patrols encode each t0, and the one that does not align encodes t1 again and again."""

    def encode(self, image: Array) -> Encoded:
        return _encoded(self, image.tobytes(), image.shape)


@lru_cache(4)
def _encoded(engine: Engine, pixels: bytes, shape: tuple[int, ...]) -> Encoded:
    return Engine.encode(engine, np.frombuffer(pixels, np.uint8).reshape(shape))


@contextmanager
def local_subjects(config: ModelConfig) -> Iterator[dict[bool, Subject]]:
    engine = _RememberingEngine.load(config)
    with TemporaryDirectory() as folder, ExitStack() as patrols:
        patrols.callback(_encoded.cache_clear)
        subjects: dict[bool, Subject] = {}
        for aligned in (True, False):
            own = Config(**subject_settings(config, Path(folder, str(aligned)), aligned=aligned))
            subjects[aligned] = patrols.enter_context(Patrol(own, Detector(own, engine))).process
        yield subjects
