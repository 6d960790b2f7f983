"""The adaptation run: gather pairs, fine-tune, set the threshold, and keep the better model."""

import time
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np
from safetensors.torch import load_file

from terdnet_ros.adaptation.settings import AdaptConfig
from terdnet_ros.adaptation.trials import Part, Rates, Trial, rates, scene_of
from terdnet_ros.adaptation.verdict import choose_threshold, is_better
from terdnet_ros.detection.aligned_pair import AlignedPair
from terdnet_ros.detection.regions import RegionRule
from terdnet_ros.errors import InputError
from terdnet_ros.models.terdnet import Decoder, TerdNet
from terdnet_ros.models.weights import load_model, save_weights
from terdnet_ros.models.weights_file import path_of
from terdnet_ros.runtime.devices import choose_device
from terdnet_ros.training.dataset import Batches
from terdnet_ros.training.fitting import Fit, ready_to_fit
from terdnet_ros.training.recipe import Recipe
from terdnet_ros.training.team import Team

Item = TypeVar("Item")
MAX_PAIRS = 160
_MIN_PAIRS = 8
_TRAINING, _CALIBRATION, _TEST = range(3)
_TURNS = (_TRAINING, _CALIBRATION, _TRAINING, _TEST)
_BLENDS = (0.25, 0.5, 1.0)
_LEARNING_RATE = 0.002
_STEPS_A_PAIR, _MAX_STEPS = 4, 300
# Shares of the time by which each stage ends.
_PAIRED, _ENCODED, _TUNED = 0.15, 0.5, 0.85


@dataclass(frozen=True)
class Report:
    pairs: tuple[int, ...]  # For training, for the threshold, and for the rates below.
    thresholds: tuple[float, float]
    rates: tuple[Rates, Rates]  # Before, and after.
    kept: bool  # Whether the adapted model is the one that was written.


class Adapter:
    """`on_progress` is told the share of the work that is done."""

    def __init__(
        self, config: AdaptConfig, on_progress: Callable[[float], object] = lambda _: None
    ) -> None:
        self._config, self._on_progress, self._start = config, on_progress, time.monotonic()
        device = choose_device(config.device)
        model = load_model(config.model, config.encoder_weights)
        if not isinstance(model, TerdNet):
            raise InputError(
                f"{config.model} is a TANet, whose encoders would have to learn too. "
                "Use `terdnet train --start-from` for that."
            )
        model.spec = model.spec.at(config.resolution, on_gpu=device.type == "cuda")
        ready_to_fit(model, device)
        self._model, self._team = model, Team(device)
        # A tuned encoder's tensors pass on as they are.
        self._stored = {n: t.clone() for n, t in load_file(path_of(config.model)).items()}
        self.shrink = self._model.shrink

    def run(self, pairs: Iterable[AlignedPair], out: Path) -> Report:
        """`out` gets the adapted model if that is better, or else the one it started from."""
        config, original = self._config, deepcopy(self._model.decoder)
        rule = RegionRule.of(self._model.spec, config)
        own = rule.threshold

        def measure(trials: list[Trial], threshold: float) -> Rates:
            return rates(trials, replace(rule, threshold=threshold))

        with TemporaryDirectory() as folder:
            parts = [Part(self._model, Path(folder)) for _ in range(3)]
            training, calibration, test = parts
            self._encode(self._gather(pairs), parts)
            for trial in training.trials():
                trial.label_as_found(rule)
            usual, before = (measure(part.trials(), own) for part in (calibration, test))
            self._tune(training.batches)
            # Half of the false alarms must go, even if they were already rare.
            wanted = min(config.false_alarms, usual.false_alarms / 2)
            for _ in self._blends(original):
                trials = calibration.trials()
                if measure(trials, own).false_alarms <= wanted:
                    break
            threshold = choose_threshold(partial(measure, trials), own, usual.recall, wanted)
            after = measure(test.trials(), threshold)
        counts = tuple(len(part.scenes) for part in parts)
        report = Report(counts, (own, threshold), (before, after), is_better(after, before))
        self._write(out, report)
        return report

    def _blends(self, original: Decoder) -> Iterator[None]:
        """Moves the decoder from the original towards the tuned one. The least change is safest."""
        live = list(self._model.decoder.requires_grad_(False).parameters())
        tuned = [parameter.clone() for parameter in live]
        for share in _BLENDS:
            for now, start, end in zip(live, original.parameters(), tuned, strict=True):
                now.copy_(start.lerp(end, share))
            yield

    def _gather(self, pairs: Iterable[AlignedPair]) -> list[AlignedPair]:
        """A batch needs one size, so a second camera of another shape is left out."""
        found = list(self._paced(islice(pairs, MAX_PAIRS), MAX_PAIRS, 0, _PAIRED))
        shapes = [pair.before.shape for pair in found]
        usual = max(shapes, key=shapes.count, default=None)
        found = [pair for pair in found if pair.before.shape == usual]
        if len(found) < _MIN_PAIRS:
            raise InputError(
                f"Only {len(found)} frames could be compared with a keyframe, and adapting needs "
                f"{_MIN_PAIRS}. Give a longer map, or an unchanged lap that follows it."
            )
        return found

    def _encode(self, pairs: list[AlignedPair], parts: list[Part]) -> None:
        """In random order, so that the whole route is covered however soon time runs out."""
        rng, photos = np.random.default_rng(0), [pair.before for pair in pairs]
        order = zip(rng.permutation(len(pairs)), cycle(_TURNS))
        for index, use in self._paced(order, len(pairs), _PAIRED, _ENCODED):
            parts[use].add(pairs[index], scene_of(rng, pairs[index], photos))

    def _tune(self, batches: Batches) -> None:
        # The decoder stays in eval mode, since a few batches would spoil its norms' statistics.
        self._model.decoder.requires_grad_()
        recipe = Recipe(
            architecture=self._model.spec.architecture,
            input_size=self._model.spec.input_size,
            optimiser="muon",
            learning_rate=_LEARNING_RATE,
            twin_share=0,
            dice_weight=0.15,
            small_weight=4,  # Without it, small objects fade along with the false alarms.
            sample_iterations=True,
        )
        fit = Fit(self._model, recipe, batches, self._team)
        steps = min(_STEPS_A_PAIR * len(batches.scenes), _MAX_STEPS)
        began = self._spent
        for step in self._paced(range(steps), steps, _ENCODED, _TUNED):
            by_clock = (self._spent - began) / (_TUNED - began) if began < _TUNED else 0
            fit.step(step, min(max((step + 0.5) / steps, by_clock), 1))

    def _write(self, out: Path, report: Report) -> None:
        spec = self._model.spec
        if not report.kept:
            save_weights(out, spec, self._stored, exact=True)
            return
        record = {"adapted_on_pairs": report.pairs[_TRAINING], "started_from": spec.training}
        spec = spec.model_copy(update={"threshold": report.thresholds[1], "training": record})
        save_weights(out, spec, self._stored | self._model.decoder.state_dict())

    @property
    def _spent(self) -> float:
        return (time.monotonic() - self._start) / (60 * self._config.minutes)

    def _paced(self, items: Iterable[Item], count: int, begin: float, end: float) -> Iterator[Item]:
        """Until they run out, or the share `end` of the time does."""
        for done, item in enumerate(items, start=1):
            yield item
            self._on_progress(max(begin + (end - begin) * done / count, min(self._spent, end)))
            if done >= _MIN_PAIRS and self._spent > end:
                return
