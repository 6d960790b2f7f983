"""The training run: gather scenes, fit the network, score it."""

import hashlib
import logging
import math
from collections.abc import Iterable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from terdnet_ros.errors import InputError, ModelError
from terdnet_ros.evaluation.datasets import Sets
from terdnet_ros.evaluation.metrics import Counts, score
from terdnet_ros.files import replacing
from terdnet_ros.frames import Array, resized
from terdnet_ros.images import write_image
from terdnet_ros.models.catalogue import read_spec
from terdnet_ros.models.fusion import FeatureNorm
from terdnet_ros.models.network import Network
from terdnet_ros.models.pickles import read_pickle
from terdnet_ros.models.spec import ModelSpec
from terdnet_ros.models.tanet import TemporalAttention
from terdnet_ros.models.terdnet import TerdNet
from terdnet_ros.models.weights import build, learnt_tensors, restore, save_weights
from terdnet_ros.runtime.devices import describe
from terdnet_ros.training.dataset import Batch, Batches, Progress, Splits
from terdnet_ros.training.distributed import ProcessGroup
from terdnet_ros.training.fitting import Fit, learning_parts, ready_to_fit, training_dtype
from terdnet_ros.training.material import Material, identify_data
from terdnet_ros.training.optimiser import Optimiser
from terdnet_ros.training.people import fit_people
from terdnet_ros.training.places import IGNORE
from terdnet_ros.training.recipe import FOR_INFERENCE, IN_SPEC, Recipe

_LOG = logging.getLogger(__name__)
_ROWS, _PANEL_WIDTH = 6, 256
_STATISTICS_PAIRS = 200
_VALIDATIONS = 10


@dataclass(frozen=True)
class Checkpoint:
    """Random choices follow from the seed and the step, so no generator's state is kept."""

    path: Path
    run: str  # All that decides the weights. Another run's file is passed over.
    model: Network
    optimiser: Optimiser

    def save(self, steps: int) -> None:
        state = {"learnt": learnt_tensors(self.model), "optimiser": self.optimiser.state_dict()}
        with replacing(self.path) as file:
            torch.save({**state, "run": self.run, "steps": steps}, file)

    def resume(self, processes: ProcessGroup) -> int:
        """The steps that are done. Even with none, all processes then hold the leader's weights."""
        state: dict[str, Any] = {}
        if processes.leads and self.path.exists():
            state = read_pickle(self.path)
        if state.get("run") != self.run:
            tensors = learnt_tensors(self.model)
            state = {"steps": 0, "learnt": {name: t.cpu() for name, t in tensors.items()}}
        state = processes.leaders(state)
        restore(self.model, state["learnt"], self.path)
        if state["steps"]:
            self.optimiser.load_state_dict(state["optimiser"])
            _LOG.info("Resuming after step %d", state["steps"])
        return state["steps"]


class Journal:
    def __init__(self, work: Path, first_step: int) -> None:
        """What a killed run logged after `first_step` is hidden."""
        self._work = work
        self._board: Any = None
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(work / "logs", purge_step=first_step + 1, flush_secs=10)
        else:
            _LOG.info("There are no TensorBoard logs without the extra `train`.")

    def close(self) -> None:
        if self._board:
            self._board.close()

    def note(self, step: int, name: str, value: float) -> None:
        if self._board:
            self._board.add_scalar(name, value, step)

    def validate(self, step: int, scored: Iterable[tuple[Batch, Tensor]], level: float) -> float:
        """Gives the pooled F1, in percent, of the scores above `level`."""
        counts, rows = [], list[Array]()
        for batch, scores in scored:
            parts = (part.cpu().numpy() for part in (*batch.images, batch.labels, scores))
            for t0, t1, label, own in zip(*parts, strict=True):
                counts.append(
                    Counts.from_masks(own > level, own > level, label == 1, label == IGNORE)
                )
                rows += [_row(t0, t1, label, own)] if len(rows) < _ROWS else []
        f1, picture = score(counts).pooled_f1 or 0.0, np.vstack(rows)
        write_image(self._work / "samples" / f"{step:07}.jpg", picture)
        _LOG.info("Step %d: pooled F1 %.1f on the validation split", step, f1)
        self.note(step, "validation/pooled_f1", f1)
        if self._board:
            self._board.add_image("t0, t1, truth, score", picture, step, dataformats="HWC")
        return f1


def _row(t0: Array, t1: Array, label: Array, scores: Array) -> Array:
    planes = (np.where(label == IGNORE, 0.5, label), scores)
    grey = [cv2.cvtColor((255 * plane).astype(np.uint8), cv2.COLOR_GRAY2RGB) for plane in planes]
    size = _PANEL_WIDTH, _PANEL_WIDTH * label.shape[0] // label.shape[1]
    return np.hstack([resized(panel, size) for panel in (t0, t1, *grey)])


class Trainer:
    """`work` holds scenes, features, logs and the checkpoint; the same run resumes from them."""

    def __init__(
        self,
        recipe: Recipe,
        work: Path,
        processes: ProcessGroup,
        encoder_weights: Path | None = None,
        name: str = "",
    ) -> None:
        """Runs that share `work` share scenes and features. `name` keeps the rest apart."""
        for batch in (recipe.batch, *(scale.batch for scale in recipe.scales)):
            if batch % processes.size:
                raise InputError(
                    f"A batch of {batch} cannot be shared by {processes.size} processes."
                )
        self._recipe, self._work, self._processes = recipe, work, processes
        self._own = work / name
        torch.manual_seed(recipe.seed)
        self.model = build(recipe.spec, encoder_weights)
        for layer in self.model.modules():
            if recipe.matched_attention and isinstance(layer, TemporalAttention):
                layer.start_matched()
        ready_to_fit(self.model, processes.device, mixed=recipe.mixed_precision)
        processes.join_batch_norms(self.model)
        self._earlier: dict[str, Any] = {}
        dtype = training_dtype(processes.device, mixed=recipe.mixed_precision)
        _LOG.info("Training on %s", describe(processes.device, dtype))

    def start_from(self, weights: Path) -> None:
        """Go on from trained weights instead of random ones."""
        spec = read_spec(weights)
        if spec.architecture != self._recipe.architecture:
            raise ModelError(f"The recipe's architecture must be {weights}'s: {spec.architecture}")
        restore(self.model, load_file(weights), weights)
        self._earlier = {"started_from": spec.training}
        if not self.model.learns_encoder:
            self.model.spec = self.model.spec.model_copy(update={"people": spec.people})

    def run(
        self, data: Material | Sets, out: Path, progress: Progress = lambda steps, _: steps
    ) -> ModelSpec:
        self._own.mkdir(parents=True, exist_ok=True)
        model, processes = self.model, self._processes
        training, validation, steps = Splits(
            self._recipe, model, self._work, processes, progress
        ).prepare(data)
        self._recipe = recipe = self._recipe.model_copy(update={"steps": steps})
        self._fit_feature_norm(training)
        fit, run = Fit(model, recipe, training, processes), self._identity(data, training)
        checkpoint = Checkpoint(self._own / "checkpoint.pt", run, model, fit.optimiser)
        first, losses = checkpoint.resume(processes), []
        with closing(Journal(self._own, first)) if processes.leads else nullcontext() as journal:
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
            f1 = processes.leaders(
                self._validate(journal, fit, steps, validation) if journal else 0
            )
        record = recipe.model_dump(mode="json", exclude=IN_SPEC) | self._earlier
        record["validation_f1"] = round(f1 / 100, 4)
        spec = model.spec.model_copy(update={"training": record})
        if processes.leads:
            if recipe.people and isinstance(data, Material) and isinstance(model, TerdNet):
                size = recipe.spec.working_size(640, 480, model.stride)
                people = fit_people(self._tokens, data, recipe, size)
                spec = spec.model_copy(update={"people": people})
            save_weights(out, spec, learnt_tensors(model))
        return spec

    @torch.no_grad()
    def _tokens(self, image: Array) -> Array:
        """As `Engine.tokens` gives them."""
        features = self.model.encode(torch.from_numpy(image)[None].to(self._processes.device))[1]
        return features[0, :, :, -2:].flatten(2).float().cpu().numpy()

    def _identity(self, data: Material | Sets, training: Batches) -> str:
        # Scenes that are made up have a size of their own.
        free = FOR_INFERENCE | ({"working_pixels"} if isinstance(data, Material) else set())
        recipe, encoder = self._recipe.model_dump_json(exclude=free), training.encoding.hexdigest()
        parts = recipe, encoder, self._earlier, identify_data(data)
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    @torch.no_grad()
    def _fit_feature_norm(self, training: Batches) -> None:
        model = self.model
        if self._earlier or not isinstance(model, TerdNet):
            return
        if isinstance(model.decoder.norm, FeatureNorm):
            samples = training.scenes.samples()
            batches = (
                training.gather([p]) for p in samples[:: len(samples) // _STATISTICS_PAIRS + 1]
            )
            model.decoder.norm.fit(
                model.raw_features(b.images[:, 0]) if b.features is None else b.features
                for b in batches
            )

    def _validate(self, journal: Journal, fit: Fit, step: int, validation: Batches) -> float:
        self.model.eval()
        level = min(self._recipe.threshold, self._recipe.outline)
        return journal.validate(step, fit.scores(validation), level)
