"""Mapping one lap and scoring another, without a bag."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from cachetools import LRUCache
from scipy.spatial.transform import Rotation

from terdnet_ros.config import AlignmentMethod, Config, ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.frames import Array, Camera, Change, Frame
from terdnet_ros.inputs.recording import open_recording
from terdnet_ros.mapping.store import KeyframeStore
from terdnet_ros.patrol import Patrol
from terdnet_ros.runtime.engine import Encoded, Engine
from terdnet_ros.runtime.loading import load_engine

_FLOOR = 50  # Metres. A crowd of keyframes fills a square floor this wide, facing every way.


class CachingEngine(Engine):
    """For experiments that show it the same images again and again."""

    def __init__(self, engine: Engine, images: int) -> None:
        self.spec, self.stride = engine.spec, engine.stride
        self.description, self.identity = engine.description, engine.identity
        self.to_host, self.from_host = engine.to_host, engine.from_host  # type: ignore[method-assign]
        self.people = engine.people  # type: ignore[method-assign]
        self._engine, self.has_keyframe_encoder = engine, engine.has_keyframe_encoder
        self._decoded: LRUCache[tuple[int, int], tuple[Array, Encoded, Encoded]] = LRUCache(16)
        self._cached = lru_cache(images)(self._encode)

    def encode(self, image: Array, *, keyframe: bool = False) -> Encoded:
        return self._cached(image.tobytes(), image.shape, keyframe and self.has_keyframe_encoder)

    def _encode(self, pixels: bytes, shape: tuple[int, ...], keyframe: bool) -> Encoded:
        return self._engine.encode(
            np.frombuffer(pixels, np.uint8).reshape(shape), keyframe=keyframe
        )

    def decode(self, t0: Encoded, t1: Encoded) -> Array:
        if (key := (id(t0), id(t1))) not in self._decoded:  # Both are kept, so their ids stay.
            self._decoded[key] = self._engine.decode(t0, t1), t0, t1
        return self._decoded[key][0]


def lap_engine(config: ModelConfig) -> Engine:
    """A lap's images serve every variant of the revisit."""
    return CachingEngine(load_engine(config), images=400)


def read_route(path: Path) -> list[Frame]:
    """A bag's frames, or a folder's."""
    with open_recording(path, Config()) as recording:
        return [frame for frame in recording.frames if isinstance(frame, Frame)]


def record(folder: Path, frames: Iterable[Frame]) -> Path:
    with Patrol(Config(map_path=folder, mode="map")) as patrol:
        for frame in frames:
            patrol.process(frame)
    return folder


def crowd(folder: Path, count: int) -> Array:
    """Thumbnails along one wandering drive, away from the route. A map reads no pixels to open."""
    rng, poses = np.random.default_rng(0), np.tile(np.eye(4), (count, 1, 1))
    headings = rng.normal(0, 0.15, count).cumsum()
    walked = (0.16 * np.column_stack([np.cos(headings), np.sin(headings)])).cumsum(axis=0)
    poses[:, :2, 3] = 100 + np.abs(walked % (2 * _FLOOR) - _FLOOR)
    poses[:, :3, :3] = Rotation.from_euler("z", headings[:, None]).as_matrix()
    image, camera = np.zeros((32, 32, 3), np.uint8), Camera(32, 32, np.eye(3))
    with closing(KeyframeStore(folder, write_in_frame="map")) as store, store.db.transaction():
        for stamp, pose in enumerate(poses):
            store.add(Frame(stamp, image, pose, camera))
    return poses


def revisit(
    engine: Engine, first: Sequence[Frame], second: Sequence[Frame], alignment: AlignmentMethod
) -> list[Change]:
    """With default settings. A frame that was not compared has no valid pixel."""
    with TemporaryDirectory() as folder:
        record(Path(folder), first)
        config = Config(map_path=Path(folder), mode="detect", alignment=alignment)
        with Patrol(config, Detector(config, engine)) as patrol:
            return [patrol.process(f).change or Change.unseen(f.image) for f in second]
