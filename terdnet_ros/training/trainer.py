"""The training run: gather scenes, fit the network, score it."""

import hashlib
import logging
import math
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from terdnet_ros.errors import InputError, ModelError
from terdnet_ros.models.building import build, learnt_tensors
from terdnet_ros.models.normalisation import FeatureNorm
from terdnet_ros.models.spec import ModelSpec
from terdnet_ros.models.temporal_attention import TemporalAttention
from terdnet_ros.models.terdnet import TerdNet
from terdnet_ros.models.weights import restore, save_weights
from terdnet_ros.models.weights_file import read_spec
from terdnet_ros.runtime.devices import describe
from terdnet_ros.sources.datasets import Sets
from terdnet_ros.training.checkpoint import Checkpoint
from terdnet_ros.training.data import identity_of
from terdnet_ros.training.dataset import Batches
from terdnet_ros.training.fitting import Fit, learning_parts, ready_to_fit, training_dtype
from terdnet_ros.training.journal import Journal
from terdnet_ros.training.material import Material
from terdnet_ros.training.recipe import FOR_INFERENCE, IN_SPEC, Recipe
from terdnet_ros.training.splits import Progress, Splits
from terdnet_ros.training.team import Team

_LOG = logging.getLogger(__name__)
_STATISTICS_PAIRS = 200
_VALIDATIONS = 10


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
        for batch in (own.batch for own in (recipe, *recipe.scales)):
            if batch % team.size:
                raise InputError(f"A batch of {batch} cannot be shared by {team.size} processes.")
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
        spec = read_spec(weights)
        if spec.architecture != self._recipe.architecture:
            raise ModelError(f"The recipe's architecture must be {weights}'s: {spec.architecture}")
        restore(self.model, load_file(weights), weights)
        self._earlier = {"started_from": spec.training}

    def run(
        self, data: Material | Sets, out: Path, progress: Progress = lambda steps, _: steps
    ) -> ModelSpec:
        self._own.mkdir(parents=True, exist_ok=True)
        model, team = self.model, self._team
        training, validation, steps = Splits(self._recipe, model, self._work, team, progress).of(
            data
        )
        self._recipe = recipe = self._recipe.model_copy(update={"steps": steps})
        self._fit_feature_norm(training)
        fit, run = Fit(model, recipe, training, team), self._identity(data, training)
        checkpoint = Checkpoint(self._own / "checkpoint.pt", run, model, fit.optimiser)
        first, losses = checkpoint.resume(team), []
        with closing(Journal(self._own, first)) if team.leads else nullcontext() as journal:
            settling = steps - int(recipe.settled_share * steps)
            for step in progress(range(first + 1, steps + 1), "Training"):
                learning_parts(model).train(step <= settling)
                losses.append(fit.step(step - 1, (step - 0.5) / steps))
                if step == settling:
                    fit.settle_batch_norms()
                if journal:
                    journal.note(step, "training/loss", losses[-1])
                if journal and step % recipe.checkpoint_steps == 0:
                    checkpoint.save(step)
                    _LOG.info(
                        "Step %d: loss %.4f", step, np.mean(losses[-recipe.checkpoint_steps :])
                    )
                if journal and step < steps and step % math.ceil(steps / _VALIDATIONS) == 0:
                    self._validate(journal, fit, step, validation)
            f1 = team.leaders(self._validate(journal, fit, steps, validation) if journal else 0)
        record = recipe.model_dump(mode="json", exclude=IN_SPEC) | self._earlier
        record["validation_f1"] = round(f1 / 100, 4)
        spec = model.spec.model_copy(update={"training": record})
        if team.leads:
            save_weights(out, spec, learnt_tensors(model))
        return spec

    def _identity(self, data: Material | Sets, training: Batches) -> str:
        # Scenes that are made up have a size of their own.
        free = FOR_INFERENCE | ({"working_pixels"} if isinstance(data, Material) else set())
        recipe, encoder = self._recipe.model_dump_json(exclude=free), training.encoding.hexdigest()
        parts = recipe, encoder, self._earlier, identity_of(data)
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    @torch.no_grad()
    def _fit_feature_norm(self, training: Batches) -> None:
        model = self.model
        if self._earlier or not isinstance(model, TerdNet):
            return
        if isinstance(model.decoder.norm, FeatureNorm):
            samples = training.scenes.samples()
            batches = (training.of([p]) for p in samples[:: len(samples) // _STATISTICS_PAIRS + 1])
            model.decoder.norm.fit(
                model.raw_features(b.images[:, 0]) if b.features is None else b.features
                for b in batches
            )

    def _validate(self, journal: Journal, fit: Fit, step: int, validation: Batches) -> float:
        self.model.eval()
        level = min(self._recipe.threshold, self._recipe.outline)
        return journal.validate(step, fit.scores(validation), level)
