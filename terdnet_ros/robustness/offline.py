"""The test's two patrols in this process, sharing one network."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from terdnet_ros.config import Config, ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.patrol import Patrol
from terdnet_ros.robustness.trial import Subject, subject_settings
from terdnet_ros.runtime.loading import load_engine
from terdnet_ros.runtime.remembering import RememberingEngine


@contextmanager
def local_subjects(config: ModelConfig) -> Iterator[dict[bool, Subject]]:
    # Both encode each t0, and the one that does not align encodes the same t1 for each.
    engine = RememberingEngine(load_engine(config), images=4)
    with TemporaryDirectory() as folder, ExitStack() as patrols:
        subjects: dict[bool, Subject] = {}
        for aligned in (True, False):
            own = Config(**subject_settings(config, Path(folder, str(aligned)), aligned=aligned))
            subjects[aligned] = patrols.enter_context(Patrol(own, Detector(own, engine))).process
        yield subjects
