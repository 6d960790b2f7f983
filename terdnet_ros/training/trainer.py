"""The training run: make and encode scenes, fit the decoder, score it."""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from terdnet_ros.errors import ModelError
from terdnet_ros.frames import Array
from terdnet_ros.models.encoders import Encoder
from terdnet_ros.models.spec import ModelSpec
from terdnet_ros.models.terdnet import Decoder, FeatureNorm, TerdNet
from terdnet_ros.models.weights import read_spec, save_weights
from terdnet_ros.runtime.devices import convert_encoder, describe, fastest_dtype, floating
from terdnet_ros.training.dataset import EncodedScenes
from terdnet_ros.training.loss import (
    class_weights,
    iteration_weights,
    sample_iterations,
    sequential_loss,
)
from terdnet_ros.training.material import Material
from terdnet_ros.training.optimiser import Optimiser
from terdnet_ros.training.recipe import Recipe
from terdnet_ros.training.scenes import Truth, make_scene

_LOG = logging.getLogger(__name__)
_TRAINING, _VALIDATION, _BATCHES, _SETTLING = range(4)  # Separate random streams.
_STATISTICS_SCENES = 24
_SCENES_PER_TURN = 20
_SETTLING_BATCHES = 40
_MAX_TWIN_UNLIKENESS = 0.2
_IN_SPEC = {"architecture", "working_pixels", "threshold"}
CHECKPOINT_STEPS = 50

Progress = Callable[[range, str], Iterable[int]]


class Trainer:
    """`work` holds the feature cache and the checkpoint; the same run resumes from them."""

    def __init__(
        self, recipe: Recipe, material: Material, encoder: Encoder, device: torch.device, work: Path
    ) -> None:
        self._recipe, self._material, self._work, self._device = recipe, material, work, device
        # float16 would need loss scaling, so a GPU trains in bfloat16 or float32.
        dtype = fastest_dtype(device)
        if device.type == "cuda":
            dtype = torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float32
        _LOG.info("Training on %s", describe(device, dtype))
        convert_encoder(encoder, device, dtype)
        self._dtype = floating(dtype)
        torch.manual_seed(recipe.seed)
        decoder = Decoder(encoder.channels, recipe.architecture)
        decoder.to(memory_format=torch.channels_last)
        spec = ModelSpec(**recipe.model_dump(include=_IN_SPEC))
        self._model = TerdNet(spec, encoder, decoder).to(device)
        self._earlier: dict[str, Any] = {}

    def start_from(self, weights: Path) -> None:
        """Go on from a trained decoder instead of a random one."""
        spec = read_spec(weights)
        if spec.architecture != self._recipe.architecture:
            raise ModelError(f"The recipe's architecture must be {weights}'s: {spec.architecture}")
        self._model.decoder.load_state_dict(load_file(weights))
        self._earlier = {"started_from": spec.training}

    def run(self, out: Path, progress: Progress = lambda steps, _: steps) -> ModelSpec:
        if not self._earlier:
            self._fit_feature_statistics()
        training = self._encode(_TRAINING, self._recipe.scenes, progress)
        validation = self._encode(_VALIDATION, self._recipe.validation_scenes, progress)
        self._fit(training, progress)
        self._settle_batch_norms(training)
        record = self._recipe.model_dump(mode="json", exclude=_IN_SPEC) | self._earlier
        record["validation_f1"] = self._pooled_f1(validation)
        spec = self._model.spec.model_copy(update={"training": record})
        save_weights(out, spec, self._model.decoder)
        return spec

    def _scene(self, stream: int, index: int) -> tuple[Array, Truth]:
        across, down = (tokens * self._model.encoder.stride for tokens in self._recipe.scene_tokens)
        rng = np.random.default_rng([self._recipe.seed, stream, index])
        return make_scene(rng, self._material, (across, down))

    @torch.no_grad()
    def _fit_feature_statistics(self) -> None:
        norm = self._model.decoder.norm
        if isinstance(norm, FeatureNorm):
            images = np.stack([self._scene(_TRAINING, i)[0][0] for i in range(_STATISTICS_SCENES)])
            norm.fit(self._model.raw_features(torch.from_numpy(images).to(self._device)))

    def _encode(self, stream: int, count: int, progress: Progress) -> EncodedScenes:
        scenes = EncodedScenes(self._model, self._work / "features")
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            # In turns, because the encoder slows badly when it shares its cores.
            for start in progress(range(0, count, _SCENES_PER_TURN), "Encoding scenes"):
                turn = range(start, min(start + _SCENES_PER_TURN, count))
                for images, truth in list(pool.map(partial(self._scene, stream), turn)):
                    scenes.add(images, truth)
        return scenes

    def _fit(self, scenes: EncodedScenes, progress: Progress) -> None:
        decoder = self._model.decoder.train()
        optimiser = Optimiser(decoder, self._recipe)
        balance = class_weights(scenes.class_counts())
        checkpoint = self._work / "checkpoint.pt"
        # These two act only after training, so changing them keeps the checkpoint.
        run = self._recipe.model_dump_json(exclude={"working_pixels", "threshold"})
        run += scenes.fingerprint + str(self._earlier)
        first = 0
        if checkpoint.exists():
            state = torch.load(checkpoint, self._device, weights_only=True)
            if state["run"] == run:
                decoder.load_state_dict(state["decoder"])
                optimiser.load_state_dict(state["optimiser"])
                first = state["steps"]
                _LOG.info("Resuming after step %d", first)
        losses = []
        for step in progress(range(first, self._recipe.steps), "Training"):
            loss = self._loss(scenes, balance, step)
            if not loss.isfinite():
                raise ModelError(f"The loss is not finite at step {step}; lower learning_rate.")
            optimiser.step(loss, step)
            losses.append(loss.item())
            if (step + 1) % CHECKPOINT_STEPS == 0:
                state = {"decoder": decoder.state_dict(), "optimiser": optimiser.state_dict()}
                torch.save({**state, "run": run, "steps": step + 1}, self._work / "partial.pt")
                (self._work / "partial.pt").replace(checkpoint)
                _LOG.info("Step %d: loss %.4f", step + 1, np.mean(losses[-CHECKPOINT_STEPS:]))

    @torch.no_grad()
    def _settle_batch_norms(self, scenes: EncodedScenes) -> None:
        """Training leaves noisy statistics of all iterations; inference needs those of the last."""
        decoder = self._model.decoder
        for layer in decoder.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.reset_running_stats()
                layer.momentum = None
        rng = np.random.default_rng([self._recipe.seed, _SETTLING])
        for _ in range(_SETTLING_BATCHES):
            m0, m1, _labels = scenes.batch(scenes.draw(rng, self._recipe.batch), self._dtype)
            with self._autocast():
                decoder(m0, m1)
        decoder.eval()

    def _loss(self, scenes: EncodedScenes, balance: torch.Tensor, step: int) -> torch.Tensor:
        recipe = self._recipe
        rng = np.random.default_rng([recipe.seed, _BATCHES, step])
        m0, m1, labels = scenes.batch(scenes.draw(rng, recipe.batch), self._dtype)
        if recipe.twin_share:
            # No two synthetic visits are as alike as two frames of a parked camera.
            for twin in np.flatnonzero(rng.random(recipe.batch) < recipe.twin_share):
                unlikeness = max(rng.uniform(-_MAX_TWIN_UNLIKENESS, _MAX_TWIN_UNLIKENESS), 0)
                m1[twin], labels[twin] = m0[twin].lerp(m1[twin], unlikeness), 0
        if recipe.feature_dropout:
            kept = rng.random((recipe.batch, 1, 1, *m0.shape[3:])) >= recipe.feature_dropout
            # The square root keeps the expected correlation as it is without dropout.
            scale = torch.from_numpy(kept / np.sqrt(1 - recipe.feature_dropout)).to(m0)
            m0, m1 = m0.mul_(scale), m1.mul_(scale)
        factors = iteration_weights(recipe.architecture.iterations)
        if recipe.sample_iterations:
            factors = sample_iterations(rng, factors)
        with self._autocast():
            logits = self._model.decoder(m0, m1, list(factors))
        return sequential_loss(logits, list(factors.values()), labels, balance, recipe.dice_weight)

    @torch.no_grad()
    def _pooled_f1(self, scenes: EncodedScenes) -> float:
        hits = errors = 0
        for scene in range(len(scenes)):
            m0, m1, labels = scenes.batch([(scene, 0, 1), (scene, 2, 3)], self._dtype)
            with self._autocast():
                flagged = self._model.compare(m0, m1) > self._recipe.threshold
            hits += int(flagged[labels == 1].sum())
            errors += int(flagged[labels == 0].sum() + (~flagged)[labels == 1].sum())
        return round(2 * hits / max(2 * hits + errors, 1), 4)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, self._dtype, self._dtype != torch.float32)
