"""Unchanged pairs with made-up objects in them, and how a model does on those."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator

from terdnet_ros.detection.aligned_pair import AlignedPair
from terdnet_ros.detection.regions import RegionRule, find_change
from terdnet_ros.frames import Array, resized, size_of
from terdnet_ros.models.terdnet import TerdNet
from terdnet_ros.simulation.solids import CARTON_COLOURS
from terdnet_ros.simulation.textures import carton_face
from terdnet_ros.training.dataset import Batches
from terdnet_ros.training.material import one_of
from terdnet_ros.training.places import IGNORE, Place, Visit
from terdnet_ros.training.scenes import Scene, SceneList, paste
from terdnet_ros.training.things import Props, furnish

KEYFRAME, CHANGED, UNCHANGED = range(3)
_HALO = np.ones((13, 13), np.uint8)


def scene_of(rng: Generator, pair: AlignedPair, photos: Sequence[Array]) -> Scene:
    """The keyframe, and the aligned live image with objects pasted in and without."""

    def photo(rng: Generator) -> Array:
        is_carton = rng.random() < 0.3
        return carton_face(rng, one_of(rng, CARTON_COLOURS)) if is_carton else one_of(rng, photos)

    size = size_of(pair.after)
    image, elsewhere = (p / np.float32(255) for p in (pair.after, resized(photo(rng), size)))
    things = furnish(rng, Place([Visit.whole(image)], elsewhere, is_real=True), Props(photo))
    front = np.zeros((3, *image.shape[:2]), np.uint8)
    for thing in [thing for thing in things if thing.present[0]] or things[:1]:
        paste(rng, image, front[CHANGED], 1, thing, np.zeros(2))
    visible = pair.warp.to_live.resized(size, pair.live_size).visible
    front[CHANGED:, ~visible] = IGNORE
    changed = np.where(visible[..., None], np.rint(255 * image).astype(np.uint8), pair.after)
    present = np.ones((3, 256), bool)
    present[[KEYFRAME, UNCHANGED], 1] = False
    return Scene(np.stack([pair.before, changed, pair.after]), front, present)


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

    def outcome(self, rule: RegionRule) -> tuple[float, float]:
        """The share flagged without objects, and the share of the objects found; NaN if none."""
        pair, size = self.pair, self.pair.live_size
        with_objects = replace(pair, after=self.scene.images[CHANGED])
        quiet = pair.change(self.scores[0], size, rule)
        found = with_objects.change(self.scores[1], size, rule).mask > 0
        found &= quiet.mask == 0  # An alarm that is always on finds nothing.
        back = pair.warp.to_keyframe.resized(size, size_of(pair.before))
        objects = (back.fetch(self.scene.front[CHANGED], cv2.INTER_NEAREST) == 1) & back.visible
        return quiet.changed_fraction, float(found[objects].mean()) if objects.any() else np.nan

    def label_as_found(self, rule: RegionRule) -> None:
        """Make the objects' labels what the model sees of them.

        Fine-tuning then keeps its outlines, and does not learn to spot pasting, which would
        flatter the recall that is to guard it.
        """
        front = self.scene.front[CHANGED]
        near = cv2.dilate((front == 1).view(np.uint8), _HALO) > 0
        unchanged, changed = (find_change(s, front != IGNORE, rule).mask > 0 for s in self.scores)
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
            batch = self.batches.of([(index, KEYFRAME, visit) for visit in (UNCHANGED, CHANGED)])
            t0, t1 = map(decoder.prepare, batch.images, decoder.norm(batch.features))
            scores = self._model.compare(t0, t1).cpu().numpy()
            trials.append(Trial(pair, self.scenes[index], scores))
        return trials


def rates(trials: Sequence[Trial], rule: RegionRule) -> Rates:
    flagged, found = np.array([trial.outcome(rule) for trial in trials]).T
    known = found[~np.isnan(found)]
    shares = flagged.mean(), np.mean(flagged > 0), known.sum() / max(len(known), 1)
    return Rates(*(100 * float(share) for share in shares))
