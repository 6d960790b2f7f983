"""Batches of scenes, whole or cropped. A frozen encoder's features are kept on disk."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Protocol
from uuid import uuid4

import numpy as np
import torch
from numpy.random import Generator
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F

from terdnet_ros.evaluation.datasets import Sets
from terdnet_ros.frames import Array, image_size
from terdnet_ros.models.network import Network
from terdnet_ros.models.terdnet import TerdNet
from terdnet_ros.runtime.cache import has_room
from terdnet_ros.simulation.fields import log_uniform
from terdnet_ros.training.distributed import ProcessGroup
from terdnet_ros.training.material import Material
from terdnet_ros.training.pair_scenes import PairScenes, training_and_validation
from terdnet_ros.training.places import VISITS, Window
from terdnet_ros.training.recipe import Recipe, Scale
from terdnet_ros.training.scenes import Pair, Scene
from terdnet_ros.training.supply import SceneSupply

_LOG = logging.getLogger(__name__)
Progress = Callable[[range, str], Iterable[int]]


@dataclass(frozen=True)
class Crops:
    """A window of one size in each pair of a batch, and the colours that it is shown in."""

    size: tuple[int, int]  # As the network gets it.
    windows: list[Window]
    mirrored: bool
    colours: Array  # (pair, visit, 4, 3): a matrix for red, green, blue and one.

    @classmethod
    def random(cls, rng: Generator, scale: Scale, stride: int, scene: tuple[int, int]) -> "Crops":
        size = stride * np.array(scale.tokens)
        shape = size * np.exp(rng.normal(0, 0.08, 2))
        sides = np.rint(shape * (scene / shape).min() * log_uniform(rng, *scale.field)).astype(int)
        corners = rng.integers(scene - sides + 1, size=(scale.batch, 2))
        windows = [np.s_[y : y + sides[1], x : x + sides[0]] for x, y in corners]
        # A grey stays grey, while the hues of both images turn alike.
        hues = rng.normal(0, 0.2, (scale.batch, 1, 3, 3)) * rng.random((scale.batch, 1, 1, 1))
        hues = np.eye(3) + hues - hues.mean(axis=2, keepdims=True)
        light = rng.normal(0, 0.12, (scale.batch, 1, 1, 1)) + rng.normal(
            0, 0.02, (scale.batch, VISITS, 1, 3)
        )
        offsets = rng.normal(0, 2, (scale.batch, VISITS, 1, 1)).repeat(3, axis=3)
        colours = np.concatenate([hues * np.exp(light), offsets], axis=2).astype(np.float32)
        return cls((int(size[0]), int(size[1])), windows, rng.random() < 0.5, colours)

    def __getitem__(self, pairs: slice) -> "Crops":
        return replace(self, windows=self.windows[pairs], colours=self.colours[pairs])

    def images(self, images: Tensor) -> Tensor:
        """From the windows' uint8 images (visit, B, H, W, 3)."""
        if self.mirrored:
            images = images.flip(3)
        colours = torch.from_numpy(self.colours[:, : len(images)]).to(images.device)
        colours = colours.transpose(0, 1).flatten(0, 1)
        pixels = torch.baddbmm(
            colours[:, 3:], images.flatten(0, 1).flatten(1, 2).float(), colours[:, :3]
        )
        pixels = pixels.unflatten(1, images.shape[2:4]).permute(0, 3, 1, 2)
        shrinks, shape = self.size[0] < images.shape[3], self.size[::-1]
        pixels = F.interpolate(
            pixels, shape, mode="bilinear" if shrinks else "bicubic", antialias=shrinks
        )
        pixels = pixels.round().clamp(0, 255).byte().permute(0, 2, 3, 1)
        return pixels.unflatten(0, images.shape[:2]).contiguous()

    def labels(self, labels: Tensor) -> Tensor:
        """From the windows' labels (B, H, W)."""
        labels = labels.flip(2) if self.mirrored else labels
        return F.interpolate(labels[:, None], self.size[::-1], mode="nearest-exact")[:, 0]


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


@dataclass(frozen=True, eq=False)
class CroppedVisits:
    """A batch of crops on several visits, any two of which make a pair."""

    scenes: list[Scene]
    crops: Crops
    images: Tensor  # uint8 (visit, B, H, W, 3)
    features: Tensor | None

    def batch(self, visits: Array) -> Batch:
        """`visits` (B, 2) has t0 and t1 for each crop."""
        labels = np.stack([s.label(*own) for s, own in zip(self.scenes, visits, strict=True)])
        chosen = torch.from_numpy(visits.T), torch.arange(len(visits))
        return Batch(
            self.images[chosen],
            None if self.features is None else self.features[chosen],
            self.crops.labels(torch.from_numpy(labels).to(self.images.device)),
        )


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

    def gather(self, pairs: Sequence[Pair]) -> Batch:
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

    @torch.no_grad()
    def cropped(self, pairs: Sequence[Pair], crops: Crops, *, all_visits: bool) -> CroppedVisits:
        scenes = [
            scene.within(window, list(range(len(scene.images))) if all_visits else visits)
            for (index, *visits), window in zip(pairs, crops.windows, strict=True)
            for scene in [self.scenes[index]]
        ]
        windows = torch.from_numpy(np.stack([scene.images for scene in scenes], 1))
        images, features = crops.images(windows.to(self._device)), None
        if self._frozen and all_visits:
            features = torch.stack([self._frozen.raw_features(visit) for visit in images])
        return CroppedVisits(scenes, crops, images, features)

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


@dataclass(frozen=True)
class Splits:
    recipe: Recipe
    model: Network
    work: Path
    processes: ProcessGroup
    progress: Progress

    def prepare(self, data: Material | Sets) -> tuple[Batches, Batches, int]:
        """Training, validation, and the steps of the run."""
        recipe, stride = self.recipe, self.model.stride
        size = recipe.scene_size(stride)
        if isinstance(data, Material):
            supply = partial(SceneSupply, recipe, data, size, self.work / "scenes")
            return self._made_up(supply()), self._made_up(supply(validation=True)), recipe.steps
        pairs, held_back = training_and_validation(data, recipe)
        _LOG.info("%d training pairs, and %d for validation", len(pairs), len(held_back))
        if not recipe.crop_step:
            size = recipe.spec.working_size(*image_size(pairs[0].truth()), stride)
        training = PairScenes(pairs, recipe, size, augment=True)
        validation = PairScenes(held_back, recipe, size, augment=False)
        steps = math.ceil(recipe.epochs * training.epoch / recipe.batch) or recipe.steps
        return self._batches(training), self._batches(validation), steps

    def _batches(self, scenes: Scenes) -> Batches:
        gigabytes = 0 if self.recipe.scales else self.recipe.feature_cache
        return Batches(self.model, scenes, self.work / "features", gigabytes)

    def _made_up(self, supply: SceneSupply) -> Batches:
        """Each process makes its share. On a disk of its own, it makes the rest when needed."""
        batches, threads = self._batches(supply), torch.get_num_threads()
        own = supply.turns[self.processes.share]
        with ThreadPoolExecutor(threads) as pool:
            # Making and encoding alternate, because the encoder slows badly on shared cores.
            for start in self.progress(range(0, len(own), threads), "Making scenes"):
                for scene in list(chain(*pool.map(supply.turn, own[start : start + threads])))[
                    : len(supply)
                ]:
                    batches.prepare(scene)
        self.processes.wait()
        return batches
