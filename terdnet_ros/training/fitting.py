"""The loss, and fitting a network to scenes a step at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional as F

from terdnet_ros.errors import ModelError
from terdnet_ros.frames import image_size
from terdnet_ros.models.network import Network, Prediction, change_probability
from terdnet_ros.models.terdnet import TerdNet
from terdnet_ros.models.upsampler import at_size
from terdnet_ros.runtime.devices import convert_encoder, fastest_dtype, floating
from terdnet_ros.training.dataset import Batch, Batches, CroppedVisits, Crops
from terdnet_ros.training.distributed import ProcessGroup
from terdnet_ros.training.material import pick
from terdnet_ros.training.optimiser import Optimiser
from terdnet_ros.training.places import IGNORE
from terdnet_ros.training.recipe import Recipe

GAMMA = 0.8

_BATCHES, _SETTLING, _CROPS = 2, 3, 4  # Random streams, beside those of the scenes.
_SETTLING_BATCHES = 30
_MAX_TWIN_UNLIKENESS = 0.2
_ECHO_DELAY = 16  # Steps until a batch of crops comes again.


def class_weights(counts: Tensor) -> Tensor:
    """Equation 9, from the number of static and of changed pixels."""
    return (counts.sum() - counts) / counts.sum()


def iteration_weights(iterations: int) -> dict[int, float]:
    """The factor of each iteration in equation 8."""
    return {k: GAMMA ** (iterations - 1 - k) for k in range(iterations)}


def sample_iterations(rng: Generator, weights: dict[int, float]) -> dict[int, float]:
    """One iteration, drawn and weighted so that the expected loss is unchanged.

    Upsampling all five is half the cost of a training step.
    """
    total = sum(weights.values())
    return {int(rng.choice(list(weights), p=[w / total for w in weights.values()])): total}


def sequential_loss(
    logits: Sequence[Tensor],
    factors: Sequence[float],
    labels: Tensor,
    balance: Tensor | None,
    dice_weight: float = 0.0,
    emphasis: Tensor | float = 1.0,
) -> Tensor:
    """Equation 8 as a mean over pixels. Labels (B, H, W) are 0, 1 or IGNORE."""
    total = torch.zeros((), device=labels.device)
    for prediction, factor in zip(logits, factors, strict=True):
        terms = F.cross_entropy(
            prediction.float(), labels, balance, ignore_index=IGNORE, reduction="none"
        )
        total = total + factor * (emphasis * terms).mean()
        if dice_weight:
            total = total + factor * dice_weight * _dice(change_probability(prediction), labels)
    return total


def small_object_emphasis(labels: Tensor, weight: float) -> Tensor:
    """A factor for each pixel: up to 1 + `weight` on a change with little other change around."""
    changed = (labels == 1).float()[:, None]
    around = F.avg_pool2d(F.avg_pool2d(changed, 4), 9, 1, 4, count_include_pad=False)
    return (1 + weight * changed * F.interpolate((1 - around) ** 4, scale_factor=4))[:, 0]


def _dice(probability: Tensor, labels: Tensor) -> Tensor:
    """One minus a soft F1 for each image, which makes a small object count as much as a large."""
    changed, probability = labels == 1, probability * (labels != IGNORE)
    overlap = (probability * changed).mean((1, 2))
    both = (probability + changed).mean((1, 2))
    floor = 0.01  # Gives an unchanged pair a gradient too.
    return (1 - (2 * overlap + floor) / (both + floor)).mean()


def training_dtype(device: torch.device, *, mixed: bool = True) -> torch.dtype:
    """float16 would need loss scaling, so a GPU trains in bfloat16 or float32."""
    if not mixed:
        return torch.float32
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float32
    return fastest_dtype(device)


def ready_to_fit(model: Network, device: torch.device, *, mixed: bool = True) -> None:
    if not model.learns_encoder:
        convert_encoder(model.encoder, device, training_dtype(device, mixed=mixed))
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def learning_parts(model: Network) -> nn.Module:
    """A frozen encoder stays in eval mode throughout."""
    return model if model.learns_encoder else model.decoder


class _Forward(nn.Module):
    """DistributedDataParallel watches one call of one module."""

    def __init__(self, model: Network, predict: Callable[..., list[Prediction]]) -> None:
        super().__init__()
        self.model, self.forward = model, predict


class Fit:
    """Every random choice is made for the whole batch, however many processes share it."""

    def __init__(
        self, model: Network, recipe: Recipe, batches: Batches, processes: ProcessGroup
    ) -> None:
        self._model, self._recipe, self._batches, self._processes = (
            model,
            recipe,
            batches,
            processes,
        )
        self._balance = class_weights(batches.class_counts()) if recipe.balance_classes else None
        self._dtype = floating(training_dtype(processes.device, mixed=recipe.mixed_precision))
        self._crops = lru_cache(_ECHO_DELAY if recipe.echoes > 1 else 0)(self._crop)
        self.optimiser = Optimiser(model, recipe)
        self._forward = processes.parallel(_Forward(model, self._predict))

    def step(self, number: int, done: float) -> float:
        """Learn from one batch, `done` of the way through the run. Returns the loss."""
        recipe, rng = self._recipe, np.random.default_rng([self._recipe.seed, _BATCHES, number])
        batch = self._batch(rng, number)
        factors = iteration_weights(recipe.architecture.predictions)
        if recipe.sample_iterations:
            factors = sample_iterations(rng, factors)
        logits, coarse = zip(*self._forward(batch, list(factors), rng), strict=True)
        labels = F.interpolate(batch.labels[:, None], logits[0].shape[2:], mode="nearest-exact")
        labels = labels[:, 0].long()
        against_labels = partial(
            sequential_loss,
            factors=list(factors.values()),
            labels=labels,
            balance=self._balance,
            emphasis=small_object_emphasis(labels, recipe.small_weight),
        )
        loss = against_labels(logits, dice_weight=recipe.dice_weight)
        if recipe.coarse_weight:
            loss = loss + recipe.coarse_weight * against_labels(coarse)
        # The one wait for a GPU: it then learns while the next batch is put together.
        if not math.isfinite(value := self._processes.mean(loss)):
            raise ModelError(f"The loss is not finite at step {number}; lower learning_rate.")
        self.optimiser.step(loss, done)
        return value

    @torch.no_grad()
    def settle_batch_norms(self) -> None:
        """Training leaves noisy statistics of all iterations; inference needs those of the last."""
        for layer in learning_parts(self._model).modules():
            if isinstance(layer, nn.BatchNorm2d | nn.SyncBatchNorm):
                layer.reset_running_stats()
                layer.momentum = None
        rng = np.random.default_rng([self._recipe.seed, _SETTLING])
        for number in range(min(_SETTLING_BATCHES, self._recipe.steps)):
            self._predict(self._batch(rng, number), [])

    @torch.no_grad()
    def scores(self, batches: Batches) -> Iterator[tuple[Batch, Tensor]]:
        """The probability of change in the scenes' samples, for a model in eval mode."""
        samples, size = batches.scenes.samples(), self._recipe.batch // self._processes.size
        for first in range(0, len(samples), size):
            batch = batches.gather(samples[first : first + size])
            probability = change_probability(self._predict(batch, [])[0].logits)
            yield batch, at_size(probability[:, None], batch.labels.shape[1:])[:, 0]

    def _batch(self, rng: Generator, number: int) -> Batch:
        recipe, processes, batches = self._recipe, self._processes, self._batches
        if recipe.scales:
            crops = self._crops(number - number // _ECHO_DELAY % recipe.echoes * _ECHO_DELAY)
            count = len(crops.scenes) * processes.size
            visits = np.tile(np.arange(len(crops.images)), (count, 1))
            if recipe.echoes > 1:
                visits = rng.permuted(visits, axis=1)
            batch = crops.batch(visits[processes.share, :2])
        else:
            count = recipe.batch
            batch = batches.gather(batches.scenes.draw(rng, number, count)[processes.share])
        for twin in np.flatnonzero(rng.random(count) < recipe.twin_share):
            unlikeness = max(rng.uniform(-_MAX_TWIN_UNLIKENESS, _MAX_TWIN_UNLIKENESS), 0)
            own, rank = divmod(twin, processes.size)
            if rank == processes.rank:
                for both in (batch.images, batch.features):
                    if both is not None:
                        both[1, own] = both[0, own].float().lerp(both[1, own].float(), unlikeness)
                batch.labels[own] = 0
        return batch

    def _crop(self, number: int) -> CroppedVisits:
        recipe, share, scenes = self._recipe, self._processes.share, self._batches.scenes
        rng = np.random.default_rng([recipe.seed, _CROPS, number])
        scale = pick(rng, recipe.scales)
        pairs = scenes.draw(rng, number, scale.batch)[share]
        crops = Crops.random(
            rng, scale, self._model.stride, image_size(scenes[pairs[0][0]].front[0])
        )
        return self._batches.cropped(pairs, crops[share], all_visits=recipe.echoes > 1)

    def _predict(
        self, batch: Batch, iterations: list[int], dropout: Generator | None = None
    ) -> list[Prediction]:
        model, recipe = self._model, self._recipe
        with torch.autocast(self._processes.device.type, self._dtype, self._dtype != torch.float32):
            if not isinstance(model, TerdNet):
                earlier, later = batch.images
                return model.predict(model.encode(earlier, keyframe=True), model.encode(later))
            features = batch.features
            if features is None:
                features = model.raw_features(batch.images.flatten(0, 1)).unflatten(0, (2, -1))
            features = model.decoder.norm(features).to(self._dtype)
            # The square root keeps the expected correlation as it is without dropout.
            pairs, channels = features.shape[1], features.shape[-2:]
            kept = self._kept(dropout, pairs, (1, 1, *channels), recipe.feature_dropout).sqrt()
            both = list(map(model.decoder.prepare, batch.images, features * kept.to(features)))
            kept = self._kept(
                dropout, pairs, (both[0].projected.shape[1], 1, 1), recipe.appearance_dropout
            )
            t0, t1 = (t._replace(projected=t.projected * kept.to(t.projected)) for t in both)
            return model.predict(t0, t1, iterations)

    def _kept(
        self, rng: Generator | None, pairs: int, shape: tuple[int, ...], share: float
    ) -> Tensor:
        """Dropout's factors, drawn so that both images lose the same channels and a run repeats."""
        if rng is None or not share:
            return torch.ones(())
        kept = (rng.random((pairs * self._processes.size, *shape)) >= share) / (1 - share)
        return torch.from_numpy(kept[self._processes.share])
