"""The training run: gather scenes, fit the network, score it."""

import hashlib
import logging
import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from terdnet_ros.errors import InputError, ModelError
from terdnet_ros.frames import size_of
from terdnet_ros.models.building import build, learnt_tensors
from terdnet_ros.models.normalisation import FeatureNorm
from terdnet_ros.models.spec import ModelSpec
from terdnet_ros.models.temporal_attention import TemporalAttention
from terdnet_ros.models.terdnet import TerdNet
from terdnet_ros.models.weights import restore, save_weights
from terdnet_ros.models.weights_file import read_spec
from terdnet_ros.runtime.devices import describe
from terdnet_ros.sources.datasets import Sets
from terdnet_ros.training.data import identity_of
from terdnet_ros.training.dataset import Batches, Scenes
from terdnet_ros.training.fitting import Fit, learning_parts, ready_to_fit, training_dtype
from terdnet_ros.training.journal import Journal
from terdnet_ros.training.material import Material
from terdnet_ros.training.pair_scenes import PairScenes, training_and_validation
from terdnet_ros.training.recipe import FOR_INFERENCE, IN_SPEC, Recipe
from terdnet_ros.training.scenes import SceneList
from terdnet_ros.training.supply import TURN, SceneSupply
from terdnet_ros.training.team import Team

_LOG = logging.getLogger(__name__)
_TRAINING, _VALIDATION = range(2)  # Random streams.
_STATISTICS_PAIRS = 200
_VALIDATIONS = 10

Progress = Callable[[range, str], Iterable[int]]


class Trainer:
    """`work` holds scenes, features, logs and the checkpoint; the same run resumes from them."""

    def __init__(
        self,
        recipe: Recipe,
        work: Path,
        team: Team,
        encoder_weights: Path | None = None,
        name: str = "",
    ) -> None:
        """Runs that share `work` share scenes and features. `name` keeps the rest apart."""
        if recipe.batch % team.size:
            raise InputError(
                f"A batch of {recipe.batch} cannot be shared by {team.size} processes."
            )
        self._recipe, self._work, self._team = recipe, work, team
        self._own = work / name
        torch.manual_seed(recipe.seed)
        self.model = build(recipe.spec, encoder_weights)
        for layer in self.model.modules():
            if recipe.matched_attention and isinstance(layer, TemporalAttention):
                layer.start_matched()
        ready_to_fit(self.model, team.device, mixed=recipe.mixed_precision)
        team.join_batch_norms(self.model)
        self._earlier: dict[str, Any] = {}
        dtype = training_dtype(team.device, mixed=recipe.mixed_precision)
        _LOG.info("Training on %s", describe(team.device, dtype))

    def start_from(self, weights: Path) -> None:
        """Go on from trained weights instead of random ones."""
        spec, own = read_spec(weights), self.model.spec
        if spec.architecture != own.architecture:
            raise ModelError(f"The recipe's architecture must be {weights}'s: {spec.architecture}")
        restore(self.model, load_file(weights), weights)
        self.model.pixel_mean.copy_(255 * torch.tensor(spec.pixel_mean))
        self.model.pixel_std.copy_(255 * torch.tensor(spec.pixel_std))
        self.model.spec = own.model_copy(
            update=spec.model_dump(include={"pixel_mean", "pixel_std"})
        )
        self._earlier = {"started_from": spec.training}

    def run(
        self, data: Material | Sets, out: Path, progress: Progress = lambda steps, _: steps
    ) -> ModelSpec:
        self._own.mkdir(parents=True, exist_ok=True)
        training, validation = (
            self._made_up(data, progress) if isinstance(data, Material) else self._labelled(data)
        )
        recipe, model = self._recipe, self.model
        self._fit_feature_norm(training)
        fit = Fit(model, recipe, training, self._team)
        # Scenes that are made up have a size of their own.
        free = FOR_INFERENCE | ({"working_pixels"} if isinstance(data, Material) else set())
        run = recipe.model_dump_json(exclude=free) + str(self._earlier)
        run += hashlib.sha256(repr(identity_of(data)).encode()).hexdigest()
        first, losses, f1 = self._resume(fit, run), [], 0.0
        with ExitStack() as stack:
            journal = (
                stack.enter_context(closing(Journal(self._own, first)))
                if self._team.leads
                else None
            )
            learning_parts(model).train()
            for step in progress(range(first, recipe.steps), "Training"):
                losses.append(fit.step(step, (step + 0.5) / recipe.steps))
                if journal:
                    self._record(journal, fit, run, step + 1, losses, validation)
            fit.settle_batch_norms()
            if journal:
                f1 = self._validate(journal, fit, recipe.steps, validation)
        record = recipe.model_dump(mode="json", exclude=IN_SPEC) | self._earlier
        record["validation_f1"] = round(self._team.leaders(f1) / 100, 4)
        spec = model.spec.model_copy(update={"training": record})
        if self._team.leads:
            save_weights(out, spec, learnt_tensors(model))
        return spec

    def _batches(self, scenes: Scenes) -> Batches:
        return Batches(self.model, scenes, self._work / "features", self._recipe.feature_cache)

    def _made_up(self, material: Material, progress: Progress) -> list[Batches]:
        recipe, team, parts = self._recipe, self._team, []
        supply = SceneSupply(
            recipe, material, recipe.scene_size(self.model.stride), self._work / "scenes"
        )
        for stream, count in ((_TRAINING, recipe.scenes), (_VALIDATION, recipe.validation_scenes)):
            parts.append(batches := self._batches(scenes := SceneList()))
            turns, threads = range(math.ceil(count / TURN)), torch.get_num_threads()
            make, own = partial(supply.turn, stream), turns[team.share]
            with ThreadPoolExecutor(threads) as pool:
                # Making and encoding alternate, because the encoder slows badly on shared cores.
                for start in progress(range(0, len(own), threads), "Making scenes"):
                    for scene in list(chain(*pool.map(make, own[start : start + threads])))[:count]:
                        batches.prepare(scene)
            team.wait()
            scenes += list(chain(*map(make, turns)))[:count]
        return parts

    def _labelled(self, sets: Sets) -> list[Batches]:
        """Also turns epochs into steps."""
        recipe, stride = self._recipe, self.model.stride
        pairs, held_back = training_and_validation(sets, recipe)
        _LOG.info("%d training pairs, and %d for validation", len(pairs), len(held_back))
        size = recipe.spec.working_size(*size_of(pairs[0].truth()), stride)
        size = recipe.scene_size(stride) if recipe.crop_step else size
        training = PairScenes(pairs, recipe, size, augment=True)
        if recipe.epochs:
            steps = math.ceil(recipe.epochs * training.epoch / recipe.batch)
            self._recipe = recipe.model_copy(update={"steps": steps})
        return [
            self._batches(training),
            self._batches(PairScenes(held_back, recipe, size, augment=False)),
        ]

    @torch.no_grad()
    def _fit_feature_norm(self, training: Batches) -> None:
        model, samples = self.model, training.scenes.samples()
        if (
            isinstance(model, TerdNet)
            and isinstance(model.decoder.norm, FeatureNorm)
            and not self._earlier
        ):
            batches = (
                training.of([pair]) for pair in samples[:: len(samples) // _STATISTICS_PAIRS + 1]
            )
            model.decoder.norm.fit(
                model.raw_features(b.images[:, 0]) if b.features is None else b.features
                for b in batches
            )

    def _resume(self, fit: Fit, run: str) -> int:
        """The steps that are done. All processes then hold the leader's weights."""
        state, path = {"run": "", "steps": 0}, self._own / "checkpoint.pt"
        if self._team.leads and path.exists():
            state = torch.load(path, "cpu", weights_only=True)
        if state["run"] != run:
            state = {
                "steps": 0,
                "learnt": {n: t.cpu() for n, t in learnt_tensors(self.model).items()},
            }
        agreed: dict[str, Any] = self._team.leaders(state)
        restore(self.model, agreed["learnt"], path)
        if agreed["steps"]:
            fit.optimiser.load_state_dict(agreed["optimiser"])
            _LOG.info("Resuming after step %d", agreed["steps"])
        return agreed["steps"]

    def _record(
        self,
        journal: Journal,
        fit: Fit,
        run: str,
        steps: int,
        losses: list[float],
        validation: Batches,
    ) -> None:
        recipe = self._recipe
        journal.note(steps, "training/loss", losses[-1])
        if steps % recipe.checkpoint_steps:
            return
        state = {"learnt": learnt_tensors(self.model), "optimiser": fit.optimiser.state_dict()}
        with (partial := self._own / "partial.pt").open("wb") as file:
            torch.save({**state, "run": run, "steps": steps}, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._own / "checkpoint.pt")
        _LOG.info("Step %d: loss %.4f", steps, np.mean(losses[-recipe.checkpoint_steps :]))
        now, before = (
            n * _VALIDATIONS // recipe.steps for n in (steps, steps - recipe.checkpoint_steps)
        )
        if before < now < _VALIDATIONS:
            self._validate(journal, fit, steps, validation)

    def _validate(self, journal: Journal, fit: Fit, steps: int, validation: Batches) -> float:
        self.model.eval()
        level = min(self._recipe.threshold, self._recipe.outline)
        f1 = journal.validate(steps, fit.scores(validation), level)
        learning_parts(self.model).train()
        return f1
