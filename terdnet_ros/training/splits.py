"""A run's training and validation scenes, made up or read from labelled pairs."""

import logging
import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import torch

from terdnet_ros.frames import size_of
from terdnet_ros.models.network import Network
from terdnet_ros.sources.datasets import Sets
from terdnet_ros.training.dataset import Batches, Scenes
from terdnet_ros.training.material import Material
from terdnet_ros.training.pair_scenes import PairScenes, training_and_validation
from terdnet_ros.training.recipe import Recipe
from terdnet_ros.training.supply import SceneSupply
from terdnet_ros.training.team import Team

_LOG = logging.getLogger(__name__)
Progress = Callable[[range, str], Iterable[int]]


@dataclass(frozen=True)
class Splits:
    recipe: Recipe
    model: Network
    work: Path
    team: Team
    progress: Progress

    def of(self, data: Material | Sets) -> tuple[Batches, Batches, int]:
        """Training, validation, and the steps of the run."""
        recipe, stride = self.recipe, self.model.stride
        size = recipe.scene_size(stride)
        if isinstance(data, Material):
            supply = partial(SceneSupply, recipe, data, size, self.work / "scenes")
            return self._made_up(supply()), self._made_up(supply(validation=True)), recipe.steps
        pairs, held_back = training_and_validation(data, recipe)
        _LOG.info("%d training pairs, and %d for validation", len(pairs), len(held_back))
        if not recipe.crop_step:
            size = recipe.spec.working_size(*size_of(pairs[0].truth()), stride)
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
        own = supply.turns[self.team.share]
        with ThreadPoolExecutor(threads) as pool:
            # Making and encoding alternate, because the encoder slows badly on shared cores.
            for start in self.progress(range(0, len(own), threads), "Making scenes"):
                for scene in list(chain(*pool.map(supply.turn, own[start : start + threads])))[
                    : len(supply)
                ]:
                    batches.prepare(scene)
        self.team.wait()
        return batches
