"""Scenes with their encoder features, which are computed once and kept on disk."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F

from terdnet_ros.frames import Array
from terdnet_ros.models.terdnet import TerdNet
from terdnet_ros.training.scenes import VISITS, Truth

Pair = tuple[int, int, int]  # The scene, and the visits that serve as t0 and t1.


class EncodedScenes:
    def __init__(self, model: TerdNet, cache: Path) -> None:
        self._model = model
        self._cache = cache
        self._device = model.pixel_mean.device
        self._scenes: list[tuple[Path, Truth]] = []
        architecture = model.spec.architecture
        # Normalised features lose next to nothing in 8 bits, and twice as many stay in memory.
        self._stored = torch.float8_e4m3fn if architecture.normalise_features else torch.float16
        self._encoding = hashlib.sha256(architecture.encoder.encode())
        for tensor in [next(model.encoder.parameters()), *model.decoder.norm.buffers()]:
            self._encoding.update(tensor.float().cpu().numpy().tobytes())
        cache.mkdir(parents=True, exist_ok=True)

    def __len__(self) -> int:
        return len(self._scenes)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256("".join(path.name for path, _ in self._scenes).encode()).hexdigest()

    def add(self, images: Array, truth: Truth) -> None:
        # Named by content, so that features of other images or another encoder are never reused.
        digest = self._encoding.copy()
        digest.update(images.tobytes())
        path = self._cache / f"{digest.hexdigest()[:32]}.safetensors"
        if not path.exists():
            with torch.no_grad():
                features = self._model.encode(torch.from_numpy(images).to(self._device))
            partial = path.with_suffix(".partial")
            save_file({str(i): f.to(self._stored).cpu() for i, f in enumerate(features)}, partial)
            partial.replace(path)
        self._scenes.append((path, truth))

    def draw(self, rng: np.random.Generator, count: int) -> list[Pair]:
        drawn = ((rng.integers(len(self)), rng.permutation(VISITS)) for _ in range(count))
        return [(int(scene), visits[0], visits[1]) for scene, visits in drawn]

    def batch(self, pairs: Sequence[Pair], dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        """Features m0 and m1, and labels at the size of the decoder's output."""
        before, after, labels = [], [], []
        for scene, t0, t1 in pairs:
            path, truth = self._scenes[scene]
            with safe_open(path, "pt") as file:
                before.append(file.get_tensor(str(t0)))
                after.append(file.get_tensor(str(t1)))
            labels.append(truth.label(t0, t1))
        m0, m1 = (torch.stack(side).to(self._device, dtype) for side in (before, after))
        target = torch.from_numpy(np.stack(labels)).to(self._device)
        size = [16 * tokens for tokens in m0.shape[1:3]]
        return m0, m1, F.interpolate(target[:, None], size, mode="nearest-exact")[:, 0].long()

    def class_counts(self) -> Tensor:
        """Static and changed pixels, over one pair of each scene."""
        counts = [
            np.bincount(truth.label(0, 1).ravel(), minlength=2)[:2] for _, truth in self._scenes
        ]
        return torch.tensor(np.sum(counts, axis=0) + 1, dtype=torch.float32, device=self._device)
