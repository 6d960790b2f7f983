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
from terdnet_ros.training.scenes import SceneList
from terdnet_ros.training.supply import TURN, SceneSupply
from terdnet_ros.training.team import Team

_LOG = logging.getLogger(__name__)
_TRAINING, _VALIDATION = range(2)  # Random streams.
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
            supply = SceneSupply(recipe, data, size, self.work / "scenes")
            made = self._made_up(supply, _TRAINING, recipe.scenes)
            return made, self._made_up(supply, _VALIDATION, recipe.validation_scenes), recipe.steps
        pairs, held_back = training_and_validation(data, recipe)
        _LOG.info("%d training pairs, and %d for validation", len(pairs), len(held_back))
        if not recipe.crop_step:
            size = recipe.spec.working_size(*size_of(pairs[0].truth()), stride)
        training = PairScenes(pairs, recipe, size, augment=True)
        validation = PairScenes(held_back, recipe, size, augment=False)
        steps = math.ceil(recipe.epochs * training.epoch / recipe.batch) or recipe.steps
        return self._batches(training), self._batches(validation), steps

    def _batches(self, scenes: Scenes) -> Batches:
        return Batches(self.model, scenes, self.work / "features", self.recipe.feature_cache)

    def _made_up(self, supply: SceneSupply, stream: int, count: int) -> Batches:
        """Each process makes its share, and then reads them all."""
        batches = self._batches(scenes := SceneList())
        turns, threads = range(math.ceil(count / TURN)), torch.get_num_threads()
        make, own = partial(supply.turn, stream), turns[self.team.share]
        with ThreadPoolExecutor(threads) as pool:
            # Making and encoding alternate, because the encoder slows badly on shared cores.
            for start in self.progress(range(0, len(own), threads), "Making scenes"):
                for scene in list(chain(*pool.map(make, own[start : start + threads])))[:count]:
                    batches.prepare(scene)
        self.team.wait()
        scenes += list(chain(*map(make, turns)))[:count]
        return batches
