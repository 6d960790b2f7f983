"""Fitting a decoder to encoded scenes, a step at a time."""

from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from terdnet_ros.detection.regions import RegionRule
from terdnet_ros.errors import ModelError
from terdnet_ros.evaluation.metrics import Counts
from terdnet_ros.models.terdnet import Decoder, Prediction, TerdNet, change_probability
from terdnet_ros.runtime.devices import convert_encoder, fastest_dtype, floating
from terdnet_ros.training.dataset import Batch, EncodedScenes
from terdnet_ros.training.loss import (
    class_weights,
    iteration_weights,
    sample_iterations,
    sequential_loss,
    small_object_emphasis,
)
from terdnet_ros.training.optimiser import Optimiser
from terdnet_ros.training.places import IGNORE
from terdnet_ros.training.recipe import Recipe

_BATCHES, _SETTLING = 2, 3  # Random streams, beside those of the scenes.
_SETTLING_BATCHES = 30
_MAX_TWIN_UNLIKENESS = 0.2


def training_dtype(device: torch.device) -> torch.dtype:
    """float16 would need loss scaling, so a GPU trains in bfloat16 or float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float32
    return fastest_dtype(device)


def ready_to_fit(model: TerdNet, device: torch.device) -> TerdNet:
    convert_encoder(model.encoder, device, training_dtype(device))
    model.to(device).decoder.to(memory_format=torch.channels_last)
    return model


class Fit:
    def __init__(self, decoder: Decoder, recipe: Recipe, scenes: EncodedScenes) -> None:
        self._decoder, self._recipe, self._scenes = decoder, recipe, scenes
        self._balance = class_weights(scenes.class_counts())
        self._dtype = floating(training_dtype(self._balance.device))
        self.optimiser = Optimiser(decoder, recipe)

    def step(self, number: int, done: float) -> float:
        """Learn from one batch, `done` of the way through the run. Returns the loss."""
        recipe, rng = self._recipe, np.random.default_rng([self._recipe.seed, _BATCHES, number])
        batch = self._batch(rng)
        factors = iteration_weights(recipe.architecture.iterations)
        if recipe.sample_iterations:
            factors = sample_iterations(rng, factors)
        logits, coarse = zip(*self._predict(batch, list(factors), rng), strict=True)
        against_labels = partial(
            sequential_loss,
            factors=list(factors.values()),
            labels=batch.labels,
            balance=self._balance,
            emphasis=small_object_emphasis(batch.labels, recipe.small_weight),
        )
        loss = against_labels(logits, dice_weight=recipe.dice_weight)
        if recipe.coarse_weight:
            loss = loss + recipe.coarse_weight * against_labels(coarse)
        if not loss.isfinite():
            raise ModelError(f"The loss is not finite at step {number}; lower learning_rate.")
        self.optimiser.step(loss, done)
        return loss.item()

    @torch.no_grad()
    def settle_batch_norms(self) -> None:
        """Training leaves noisy statistics of all iterations; inference needs those of the last."""
        for layer in self._decoder.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.reset_running_stats()
                layer.momentum = None
        rng = np.random.default_rng([self._recipe.seed, _SETTLING])
        for _ in range(_SETTLING_BATCHES):
            self._predict(self._batch(rng), [])
        self._decoder.eval()

    @torch.no_grad()
    def pooled_f1(self, scenes: EncodedScenes) -> float:
        rule = RegionRule(self._recipe.threshold, self._recipe.outline, min_region=0)
        flagged, labels = [], []
        for scene in range(len(scenes)):
            batch = scenes.batch([(scene, 0, 1), (scene, 2, 3)])
            probability = change_probability(self._predict(batch, [])[0].logits)
            flagged.append(probability > rule.lowest)
            labels.append(batch.labels)
        mask, truth = (torch.cat(part).cpu().numpy() for part in (flagged, labels))
        return round(Counts.of(mask, mask, truth == 1, truth == IGNORE).f1 / 100, 4)

    def _batch(self, rng: Generator) -> Batch:
        batch = self._scenes.batch(self._scenes.draw(rng, self._recipe.batch))
        for twin in np.flatnonzero(rng.random(self._recipe.batch) < self._recipe.twin_share):
            unlikeness = max(rng.uniform(-_MAX_TWIN_UNLIKENESS, _MAX_TWIN_UNLIKENESS), 0)
            for both in (batch.images, batch.features):
                both[1, twin] = both[0, twin].float().lerp(both[1, twin].float(), unlikeness)
            batch.labels[twin] = 0
        return batch

    def _predict(
        self, batch: Batch, iterations: list[int], dropout: Generator | None = None
    ) -> list[Prediction]:
        decoder, recipe = self._decoder, self._recipe
        with torch.autocast(batch.labels.device.type, self._dtype, self._dtype != torch.float32):
            features = decoder.norm(batch.features).to(self._dtype)
            shape = (len(batch.labels), 1, 1, *features.shape[-2:])
            # The square root keeps the expected correlation as it is without dropout.
            kept = _kept(dropout, shape, recipe.feature_dropout).sqrt()
            both = list(map(decoder.prepare, batch.images, features * kept.to(features)))
            kept = _kept(dropout, (*both[0].projected.shape[:2], 1, 1), recipe.appearance_dropout)
            t0, t1 = (t._replace(projected=t.projected * kept.to(t.projected)) for t in both)
            return decoder(t0, t1, iterations)


def _kept(rng: Generator | None, shape: tuple[int, ...], share: float) -> Tensor:
    """Dropout's factors, drawn so that both images lose the same channels and a run repeats."""
    if rng is None or not share:
        return torch.ones(())
    return torch.from_numpy((rng.random(shape) >= share) / (1 - share))
