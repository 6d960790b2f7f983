"""Mapping one lap and scoring another, without a bag."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from terdnet_ros.config import AlignmentMethod, Config, ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.frames import Change, Frame
from terdnet_ros.patrol import Patrol
from terdnet_ros.runtime.engine import Engine
from terdnet_ros.runtime.loading import load_engine
from terdnet_ros.runtime.remembering import RememberingEngine
from terdnet_ros.simulation.route import Route, Shot


def lap_engine(config: ModelConfig) -> Engine:
    """A lap's images serve every variant of the revisit."""
    return RememberingEngine(load_engine(config), images=400)


def drive(route: Route, frames: range) -> list[Shot]:
    """Without depth."""
    return [
        replace(shot, frame=replace(shot.frame, depth=None)) for shot in map(route.shot, frames)
    ]


def record(folder: Path, frames: Iterable[Frame]) -> Path:
    with Patrol(Config(map_path=folder, mode="map")) as patrol:
        for frame in frames:
            patrol.process(frame)
    return folder


def revisit(
    engine: Engine, first: Sequence[Frame], second: Sequence[Frame], alignment: AlignmentMethod
) -> list[Change]:
    """With default settings. A frame that was not compared has no valid pixel."""
    with TemporaryDirectory() as folder:
        record(Path(folder), first)
        config = Config(map_path=Path(folder), mode="detect", alignment=alignment)
        with Patrol(config, Detector(config, engine)) as patrol:
            return [patrol.process(f).change or Change.unseen(f.image) for f in second]
