"""Fitting a model to one site, without labels."""

import math
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
import torch
from numpy.random import Generator
from safetensors.torch import load_file

from terdnet_ros.alignment.aligner import AlignedPair
from terdnet_ros.detection.postprocess import Hysteresis, Scores, find_change
from terdnet_ros.errors import InputError, MapError
from terdnet_ros.frames import Array, Frame, Match, Result, image_size, resized
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.mapping.pairing import Pairer
from terdnet_ros.mapping.retrieval import Retriever
from terdnet_ros.models.catalogue import find_weights
from terdnet_ros.models.terdnet import Decoder, TerdNet
from terdnet_ros.models.weights import load_model, save_weights
from terdnet_ros.patrol import check_frame
from terdnet_ros.runtime.devices import choose_device
from terdnet_ros.simulation.fields import carton_face
from terdnet_ros.simulation.solids import CARTON_COLOURS
from terdnet_ros.training.appearance import light
from terdnet_ros.training.dataset import Batches
from terdnet_ros.training.distributed import ProcessGroup
from terdnet_ros.training.fitting import Fit, ready_to_fit
from terdnet_ros.training.material import pick
from terdnet_ros.training.places import IGNORE, Place, Props, Visit, furnish
from terdnet_ros.training.recipe import AdaptConfig, Recipe
from terdnet_ros.training.scenes import Scene, SceneList, paste

KEYFRAME, CHANGED, UNCHANGED = range(3)
_HALO = np.ones((13, 13), np.uint8)

MAX_RECALL_LOSS = 2.0  # Points.
THRESHOLDS = [step / 1000 for step in (*range(500, 950, 10), *range(950, 1000))]

_NEIGHBOURS = 4
_SEVERITY = 0.5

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


def paste_objects(rng: Generator, pair: AlignedPair, photos: Sequence[Array]) -> Scene:
    """The keyframe, and the aligned live image with objects pasted in and without."""

    def photo(rng: Generator) -> Array:
        is_carton = rng.random() < 0.3
        return carton_face(rng, pick(rng, CARTON_COLOURS)) if is_carton else pick(rng, photos)

    size = image_size(pair.warped)
    image, elsewhere = (p / np.float32(255) for p in (pair.warped, resized(photo(rng), size)))
    things = furnish(rng, Place([Visit.whole(image)], elsewhere, is_real=True), Props(photo))
    front = np.zeros((3, *image.shape[:2]), np.uint8)
    for thing in [thing for thing in things if thing.present[0]] or things[:1]:
        paste(rng, image, front[CHANGED], 1, thing, np.zeros(2))
    grid = pair.alignment.warp.to_live.resized(size, pair.live.view.size)
    visible = grid.visible & (grid.remap(pair.valid.astype(np.float32)) > 0.99)
    front[CHANGED:, ~visible] = IGNORE
    changed = np.where(visible[..., None], np.rint(255 * image).astype(np.uint8), pair.warped)
    present = np.ones((3, 256), bool)
    present[[KEYFRAME, UNCHANGED], 1] = False
    return Scene(np.stack([pair.keyframe.working, changed, pair.warped]), front, present)


class Rates(NamedTuple):
    """Percentages."""

    false_alarms: float  # Of the pixels of unchanged frames.
    alarmed_frames: float
    recall: float  # Of the pixels of pasted objects, averaged over frames.


@dataclass(frozen=True, eq=False)
class Trial:
    pair: AlignedPair
    scene: Scene
    scores: Array  # The network's, for the unchanged and for the changed image.

    def outcome(self, rule: Hysteresis) -> tuple[float, float]:
        """The share flagged without objects, and the share of the objects found; NaN if none."""
        pair, size = self.pair, image_size(self.pair.live.image)
        with_objects = replace(pair, warped=self.scene.images[CHANGED])
        quiet = find_change(Scores.from_network(self.scores[0], pair), rule)
        found = find_change(Scores.from_network(self.scores[1], with_objects), rule).mask > 0
        found &= quiet.mask == 0  # An alarm that is always on finds nothing.
        back = pair.alignment.warp.to_keyframe.resized(size, image_size(pair.keyframe.working))
        objects = (back.remap(self.scene.front[CHANGED], cv2.INTER_NEAREST) == 1) & (
            quiet.valid > 0
        )
        return quiet.changed_fraction, float(found[objects].mean()) if objects.any() else np.nan

    def label_as_found(self, rule: Hysteresis) -> None:
        """Make the objects' labels what the model sees of them.

        Fine-tuning then keeps its outlines, and does not learn to spot pasting, which would
        flatter the recall that is to guard it.
        """
        front = self.scene.front[CHANGED]
        near = cv2.dilate((front == 1).view(np.uint8), _HALO) > 0
        unchanged, changed = (
            find_change(Scores(s, front != IGNORE), rule).mask > 0 for s in self.scores
        )
        sure = np.where(unchanged, np.where(front == 1, 1, IGNORE), changed)
        np.copyto(front, sure, "unsafe", where=near & (front != IGNORE))


class Part:
    """Pairs set aside for one purpose, with their features."""

    def __init__(self, model: TerdNet, cache: Path) -> None:
        self._model = model
        self.scenes = SceneList()
        self.batches = Batches(model, self.scenes, cache, math.inf)
        self._pairs: list[AlignedPair] = []

    def add(self, pair: AlignedPair, scene: Scene) -> None:
        self.scenes.append(scene)
        self.batches.prepare(scene)
        self._pairs.append(pair)

    @torch.no_grad()
    def trials(self) -> list[Trial]:
        """Of the decoder as it is now."""
        decoder, trials = self._model.decoder, []
        for index, pair in enumerate(self._pairs):
            batch = self.batches.gather(
                [(index, KEYFRAME, visit) for visit in (UNCHANGED, CHANGED)]
            )
            t0, t1 = map(decoder.prepare, batch.images, decoder.norm(batch.features))
            scores = self._model.compare(t0, t1).cpu().numpy()
            trials.append(Trial(pair, self.scenes[index], scores))
        return trials


def rates(trials: Sequence[Trial], rule: Hysteresis) -> Rates:
    flagged, found = np.array([trial.outcome(rule) for trial in trials]).T
    known = found[~np.isnan(found)]
    shares = flagged.mean(), np.mean(flagged > 0), known.sum() / max(len(known), 1)
    return Rates(*(100 * float(share) for share in shares))


def choose_threshold(
    rates_at: Callable[[float], Rates], own: float, recall: float, false_alarms: float
) -> float:
    """The lowest that meets `false_alarms`, unless that costs too much of the earlier `recall`.

    It goes below the model's `own` only to win back recall.
    """
    rates_at = cache(rates_at)

    def first(holds: Callable[[Rates], bool]) -> int:
        return bisect_left(THRESHOLDS, True, key=lambda threshold: holds(rates_at(threshold)))

    def last_that_finds(share: float) -> float:
        return THRESHOLDS[max(first(lambda rates: rates.recall < share) - 1, 0)]

    quiet = [*THRESHOLDS, 1.0][first(lambda rates: rates.false_alarms <= false_alarms)]
    lowest = min(own, last_that_finds(recall))
    # Half the allowance is left for the difference between these frames and others.
    return min(max(quiet, lowest), last_that_finds(recall - MAX_RECALL_LOSS / 2))


def is_better(after: Rates, before: Rates) -> bool:
    """Only fewer false alarms count: made-up objects are too weak a proof of better recall."""
    keeps_recall = after.recall >= before.recall - MAX_RECALL_LOSS
    return keeps_recall and after.false_alarms < before.false_alarms


class SitePairs:
    """Unchanged views of a site, paired as the node would pair them."""

    def __init__(
        self, keyframes: KeyframeMap, config: AdaptConfig, shrink: Callable[[Array], Array]
    ) -> None:
        self._map, self._retriever = keyframes, Retriever(keyframes, config)
        self._pairer = Pairer(self._retriever, config.alignment, shrink)

    def from_lap(self, frames: Iterable[Frame | Result]) -> Iterator[AlignedPair]:
        for frame in frames:
            if isinstance(frame, Frame) and not check_frame(frame):
                yield from self._paired(frame, self._retriever.find(frame))

    def from_neighbours(self, rng: Generator, ids: Iterable[int]) -> Iterator[AlignedPair]:
        """A keyframe stands in for a later visit to its neighbour, in made-up light."""
        for own in ids:
            with suppress(MapError):
                frame = self._map.load(own)
                if others := [m for m in self._retriever.find(frame) if m.keyframe_id != own]:
                    relit = light(rng, frame.image / np.float32(255), _SEVERITY)
                    frame = replace(frame, image=np.rint(255 * relit).astype(np.uint8))
                    yield from self._paired(frame, [pick(rng, others[:_NEIGHBOURS])])

    def _paired(self, frame: Frame, matches: list[Match]) -> Iterator[AlignedPair]:
        if matches and isinstance(pair := self._pairer.pair(frame, matches)[1], AlignedPair):
            # At the working size alone, since all are kept in memory.
            keyframe, live = (replace(s, image=s.working) for s in (pair.keyframe, pair.live))
            yield replace(pair, keyframe=keyframe, live=live)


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
        self._model, self._processes = model, ProcessGroup(device)
        # A tuned encoder's tensors pass on as they are.
        self._stored = {n: t.clone() for n, t in load_file(find_weights(config.model)).items()}
        self.shrink = self._model.shrink

    def run(self, pairs: Iterable[AlignedPair], out: Path) -> Report:
        """`out` gets the adapted model if that is better, or else the one it started from."""
        config, original = self._config, deepcopy(self._model.decoder)
        rule = Hysteresis.from_settings(self._model.spec, config)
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
        shapes = [pair.keyframe.working.shape for pair in found]
        usual = max(shapes, key=shapes.count, default=None)
        found = [pair for pair in found if pair.keyframe.working.shape == usual]
        if len(found) < _MIN_PAIRS:
            raise InputError(
                f"Only {len(found)} frames could be compared with a keyframe, and adapting needs "
                f"{_MIN_PAIRS}. Give a longer map, or an unchanged lap that follows it."
            )
        return found

    def _encode(self, pairs: list[AlignedPair], parts: list[Part]) -> None:
        """In random order, so that the whole route is covered however soon time runs out."""
        rng, photos = np.random.default_rng(0), [pair.keyframe.working for pair in pairs]
        order = zip(rng.permutation(len(pairs)), cycle(_TURNS))
        for index, use in self._paced(order, len(pairs), _PAIRED, _ENCODED):
            parts[use].add(pairs[index], paste_objects(rng, pairs[index], photos))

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
        fit = Fit(self._model, recipe, batches, self._processes)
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
