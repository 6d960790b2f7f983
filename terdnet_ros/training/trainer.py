"""The training run: make and encode scenes, fit the decoder, score it."""

import logging
import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from terdnet_ros.errors import ModelError
from terdnet_ros.models.encoders import Encoder
from terdnet_ros.models.normalisation import FeatureNorm
from terdnet_ros.models.spec import ModelSpec
from terdnet_ros.models.terdnet import Decoder, TerdNet
from terdnet_ros.models.weights import load_decoder, save_weights
from terdnet_ros.models.weights_file import read_spec
from terdnet_ros.runtime.devices import describe
from terdnet_ros.training.dataset import EncodedScenes
from terdnet_ros.training.fitting import Fit, ready_to_fit, training_dtype
from terdnet_ros.training.material import Material
from terdnet_ros.training.recipe import Recipe
from terdnet_ros.training.supply import TURN, SceneSupply

_LOG = logging.getLogger(__name__)
_TRAINING, _VALIDATION = range(2)  # Random streams.
_STATISTICS_SCENES = 200
_FOR_INFERENCE = {"working_pixels", "threshold", "outline"}  # Changing them keeps a checkpoint.
_IN_SPEC = {"architecture", *_FOR_INFERENCE}
CHECKPOINT_STEPS = 50

Progress = Callable[[range, str], Iterable[int]]


class Trainer:
    """`work` holds scenes, their features and the checkpoint; the same run resumes from them."""

    def __init__(
        self, recipe: Recipe, material: Material, encoder: Encoder, device: torch.device, work: Path
    ) -> None:
        self._recipe, self._work, self._device = recipe, work, device
        self._supply = SceneSupply(recipe, material, encoder.stride, work / "scenes")
        _LOG.info("Training on %s", describe(device, training_dtype(device)))
        torch.manual_seed(recipe.seed)
        decoder = Decoder(encoder.channels, recipe.architecture)
        spec = ModelSpec(**recipe.model_dump(include=_IN_SPEC))
        self._model = ready_to_fit(TerdNet(spec, encoder, decoder), device)
        self._earlier: dict[str, Any] = {}

    def start_from(self, weights: Path) -> None:
        """Go on from a trained decoder instead of a random one."""
        spec = read_spec(weights)
        if spec.architecture != self._recipe.architecture:
            raise ModelError(f"The recipe's architecture must be {weights}'s: {spec.architecture}")
        load_decoder(self._model.decoder, weights)
        self._earlier = {"started_from": spec.training}

    def run(self, out: Path, progress: Progress = lambda steps, _: steps) -> ModelSpec:
        decoder = self._model.decoder.train()
        training = self._encode(_TRAINING, self._recipe.scenes, progress)
        validation = self._encode(_VALIDATION, self._recipe.validation_scenes, progress)
        if isinstance(decoder.norm, FeatureNorm) and not self._earlier:
            decoder.norm.fit(training.some_features(_STATISTICS_SCENES))
        fit = Fit(decoder, self._recipe, training)
        self._take_steps(fit, training.fingerprint, progress)
        fit.settle_batch_norms()
        record = self._recipe.model_dump(mode="json", exclude=_IN_SPEC) | self._earlier
        record["validation_f1"] = fit.pooled_f1(validation)
        spec = self._model.spec.model_copy(update={"training": record})
        save_weights(out, spec, decoder)
        return spec

    def _encode(self, stream: int, count: int, progress: Progress) -> EncodedScenes:
        scenes = EncodedScenes(self._model, self._work / "features")
        turns, threads = range(math.ceil(count / TURN)), torch.get_num_threads()
        with ThreadPoolExecutor(threads) as pool:
            # Making and encoding alternate, because the encoder slows badly on shared cores.
            for start in progress(turns[::threads], "Encoding scenes"):
                made = pool.map(partial(self._supply.turn, stream), turns[start : start + threads])
                for scene in list(chain(*made))[: count - len(scenes)]:
                    scenes.add(scene)
        return scenes

    def _take_steps(self, fit: Fit, scenes: str, progress: Progress) -> None:
        decoder, steps = self._model.decoder, self._recipe.steps
        checkpoint = self._work / "checkpoint.pt"
        run = self._recipe.model_dump_json(exclude=_FOR_INFERENCE) + scenes + str(self._earlier)
        first = 0
        if checkpoint.exists():
            state = torch.load(checkpoint, self._device, weights_only=True)
            if state["run"] == run:
                decoder.load_state_dict(state["decoder"])
                fit.optimiser.load_state_dict(state["optimiser"])
                first = state["steps"]
                _LOG.info("Resuming after step %d", first)
        losses = []
        for step in progress(range(first, steps), "Training"):
            losses.append(fit.step(step, (step + 0.5) / steps))
            if (step + 1) % CHECKPOINT_STEPS == 0:
                state = {"decoder": decoder.state_dict(), "optimiser": fit.optimiser.state_dict()}
                torch.save({**state, "run": run, "steps": step + 1}, self._work / "partial.pt")
                (self._work / "partial.pt").replace(checkpoint)
                _LOG.info("Step %d: loss %.4f", step + 1, np.mean(losses[-CHECKPOINT_STEPS:]))
