"""Scenes with their encoder features, which are computed once and kept on disk."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F

from terdnet_ros.models.terdnet import TerdNet
from terdnet_ros.training.scenes import Scene

Pair = tuple[int, int, int]  # The scene, and the visits that serve as t0 and t1.


class Batch(NamedTuple):
    images: Tensor  # uint8 (2, B, ?, ?, 3): t0, then t1.
    features: Tensor  # (2, B, H, W, level, C), as the encoder gave them.
    labels: Tensor  # (B, 16 H, 16 W)


class EncodedScenes:
    def __init__(self, model: TerdNet, cache: Path) -> None:
        self._model = model
        self._cache = cache
        self._device = model.pixel_mean.device
        self._scenes: list[tuple[Path, Scene]] = []
        self._encoding = hashlib.sha256(model.spec.architecture.encoder.encode())
        self._encoding.update(next(model.encoder.parameters()).float().cpu().numpy().tobytes())
        cache.mkdir(parents=True, exist_ok=True)

    def __len__(self) -> int:
        return len(self._scenes)

    def __getitem__(self, index: int) -> Scene:
        return self._scenes[index][1]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256("".join(path.name for path, _ in self._scenes).encode()).hexdigest()

    def add(self, scene: Scene) -> None:
        # Named by content, so that features of other images or another encoder are never reused.
        digest = self._encoding.copy()
        digest.update(scene.images.tobytes())
        path = self._cache / f"{digest.hexdigest()[:32]}.safetensors"
        if not path.exists():
            with torch.no_grad():
                features = self._model.raw_features(torch.tensor(scene.images, device=self._device))
            partial = path.with_suffix(".partial")
            save_file({str(i): f.half().cpu() for i, f in enumerate(features)}, partial)
            partial.replace(path)
        self._scenes.append((path, scene))

    def draw(self, rng: np.random.Generator, count: int) -> list[Pair]:
        """Either visit may be the earlier one."""
        return [
            (index, *rng.permutation(len(self[index].images))[:2])
            for index in rng.integers(len(self), size=count).tolist()
        ]

    def batch(self, pairs: Sequence[Pair]) -> Batch:
        images, features, labels = [], [], []
        for index, t0, t1 in pairs:
            path, scene = self._scenes[index]
            with safe_open(path, "pt") as file:
                features += [file.get_tensor(str(visit)) for visit in (t0, t1)]
            images += [torch.from_numpy(scene.images[visit]) for visit in (t0, t1)]
            labels.append(scene.label(t0, t1))
        pixels, tokens = (
            torch.stack(both[::2] + both[1::2]).unflatten(0, (2, -1)).to(self._device)
            for both in (images, features)
        )
        target = torch.from_numpy(np.stack(labels)).to(self._device)[:, None]
        target = F.interpolate(target, [16 * n for n in tokens.shape[2:4]], mode="nearest-exact")
        return Batch(pixels, tokens.float(), target[:, 0].long())

    def some_features(self, scenes: int) -> Iterator[Tensor]:
        """Of two visits to each of the first scenes."""
        return (self.batch([(index, 0, 1)]).features for index in range(min(scenes, len(self))))

    def class_counts(self) -> Tensor:
        """Static and changed pixels, over all pairs."""
        counts = [
            np.bincount(scene.label(*pair).ravel(), minlength=2)[:2]
            for _, scene in self._scenes
            for pair in combinations(range(len(scene.images)), 2)
        ]
        return torch.tensor(np.sum(counts, axis=0) + 1, dtype=torch.float32, device=self._device)
