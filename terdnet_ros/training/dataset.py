"""Batches of scenes. A frozen encoder's features are computed once and kept on disk."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Protocol
from uuid import uuid4

import numpy as np
import torch
from numpy.random import Generator
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from terdnet_ros.frames import Array
from terdnet_ros.models.network import Network
from terdnet_ros.models.terdnet import TerdNet
from terdnet_ros.runtime.cache import has_room
from terdnet_ros.training.crops import Crops
from terdnet_ros.training.scenes import Pair, Scene


class Scenes(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Scene: ...

    def draw(self, rng: Generator, step: int, count: int) -> list[Pair]:
        """A training batch."""

    def samples(self) -> list[Pair]:
        """The same few pairs of each scene, every time."""

    def labels(self) -> Iterator[Array]:
        """Enough to count the classes."""


class Batch(NamedTuple):
    images: Tensor  # uint8 (2, B, H, W, 3): t0, then t1.
    features: Tensor | None  # (2, B, ?, ?, level, C), from an encoder that is frozen.
    labels: Tensor  # uint8 (B, H, W)


class Batches:
    def __init__(self, model: Network, scenes: Scenes, cache: Path, gigabytes: float) -> None:
        """Once `cache` is full, further scenes are encoded each time."""
        self._room = gigabytes * 1e9 - sum(p.stat().st_size for p in cache.glob("*.safetensors"))
        self.scenes, self._cache, self._device = scenes, cache, model.pixel_mean.device
        self._frozen = model if isinstance(model, TerdNet) and not model.learns_encoder else None
        self.encoding = hashlib.sha256(model.spec.architecture.encoder.encode())
        self.encoding.update(
            next(model.encoder.parameters()).detach().float().cpu().numpy().tobytes()
        )

    def of(self, pairs: Sequence[Pair]) -> Batch:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            scenes = list(pool.map(self.scenes.__getitem__, [index for index, *_ in pairs]))
        both = [(scene, visits) for scene, (_, *visits) in zip(scenes, pairs, strict=True)]
        images = np.stack([scene.images[visits] for scene, visits in both], axis=1)
        labels = np.stack([scene.label(*visits) for scene, visits in both])
        features = None
        if self._frozen:
            features = torch.stack([self.features(*each) for each in both], dim=1).float()
        pixels, target = (torch.from_numpy(part).to(self._device) for part in (images, labels))
        return Batch(pixels, features, target)

    def cropped(self, pairs: Sequence[Pair], crops: Crops) -> Batch:
        """No crop comes twice, so no features are kept."""
        scenes = [
            self.scenes[index].within(window, visits)
            for (index, *visits), window in zip(pairs, crops.windows, strict=True)
        ]
        parts = np.stack([s.images for s in scenes], 1), np.stack([s.label(0, 1) for s in scenes])
        images, labels = crops.shown(*(torch.from_numpy(part).to(self._device) for part in parts))
        return Batch(images, None, labels)

    def prepare(self, scene: Scene) -> None:
        """Encode it now, if that will be kept."""
        if self._frozen and self._room > 0:
            self.features(scene, [0])

    @torch.no_grad()
    def features(self, scene: Scene, visits: Sequence[int]) -> Tensor:
        """float16, whether they were on disk or not."""
        assert self._frozen
        # Named by content, so that features of other images or another encoder are never reused.
        digest = self.encoding.copy()
        digest.update(scene.images.tobytes())
        path = self._cache / f"{digest.hexdigest()[:32]}.safetensors"
        try:
            with safe_open(path, "pt") as file:
                return torch.stack([file.get_tensor(str(v)) for v in visits]).to(self._device)
        except (FileNotFoundError, SafetensorError):
            features = self._frozen.raw_features(
                torch.tensor(scene.images, device=self._device)
            ).half()
        if self._room > 0 and has_room(self._cache):
            self._room -= features.nbytes
            partial = path.with_name(f"{uuid4().hex}.partial")
            save_file(
                {str(i): own.cpu().contiguous().clone() for i, own in enumerate(features)}, partial
            )
            partial.replace(path)
        return features[list(visits)]

    def class_counts(self) -> Tensor:
        """Static and changed pixels."""
        counts = sum(np.bincount(label.ravel(), minlength=2)[:2] for label in self.scenes.labels())
        return torch.tensor(counts + 1, dtype=torch.float32, device=self._device)
