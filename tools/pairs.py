"""Measures the detector on pairs that are made from real, unchanged views."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise, product
from pathlib import Path

import cv2
import numpy as np
import typer
from numpy.random import Generator

from terdnet_ros.cli.options import print_table, progress, with_settings
from terdnet_ros.config import ModelConfig, read_settings, validated
from terdnet_ros.detection.detector import Detector
from terdnet_ros.detection.postprocess import Hysteresis
from terdnet_ros.errors import NotAlignedError, UnusableImageError
from terdnet_ros.evaluation.laps import lap_engine
from terdnet_ros.evaluation.metrics import Counts, score
from terdnet_ros.frames import Array, Change, image_size, resized
from terdnet_ros.images import find_images, read_rgb
from terdnet_ros.simulation.fields import blend
from terdnet_ros.training.material import Material, pick, read_cutout
from terdnet_ros.training.places import IGNORE
from terdnet_ros.training.recipe import Recipe
from terdnet_ros.training.scenes import make_scene

_SETTINGS = ["model", "device", "resolution"]
_ROWS, _SIDES = 1080, (32, 32, 20, 20)
_FOUND = 0.5  # Of an object's pixels.
_THRESHOLDS, _OUTLINES = (0.6, 0.7, 0.8, 0.9, 0.95), (0.2, 0.3, 0.5)
_SCENE = (448, 336)
app = typer.Typer(add_completion=False)


@app.command()
@with_settings(_SETTINGS)
def small(views: Path, objects: Path, config: ModelConfig, every: int = 4, seed: int = 0) -> None:
    """Pastes small cut-outs into views of 1080 rows, and compares each with the view before."""
    detector, rng = Detector(config), np.random.default_rng(seed)
    cutouts, pairs = find_images(objects, "**/*"), list(pairwise(find_images(views)))[::every]
    found: dict[int, list[bool]] = {side: [] for side in _SIDES}
    false_regions = 0
    for paths in progress(pairs, "Comparing"):
        before, after = (_enlarged(read_rgb(path)) for path in paths)
        truths = [paste(rng, after, cutouts, side) for side in _SIDES]
        change = _compare(detector, before, after)
        for side, truth in zip(_SIDES, truths, strict=True):
            found[side].append(bool(np.mean(change.mask[truth] > 0) >= _FOUND))
        count, labels = cv2.connectedComponents(change.mask)
        false_regions += len(set(range(1, count)) - set(labels[np.any(truths, axis=0)].tolist()))
    for side, own in found.items():
        print(f"{side} px: {sum(own)} of {len(own)} found")
    print(f"{false_regions} false regions in {len(pairs)} pairs")


@app.command()
@with_settings(_SETTINGS)
def unrelated(photos: Path, config: ModelConfig, count: int = 48, seed: int = 1) -> None:
    """Counts the pairs of different photos, brought to one size, that get a mask."""
    detector, paths = Detector(config), find_images(photos, "**/*")
    chosen = np.random.default_rng(seed).choice(len(paths), (count, 2), replace=False).tolist()
    pairs = ([resized(read_rgb(paths[i]), (640, 480)) for i in pair] for pair in chosen)
    print(f"{sum(_compare(detector, *pair).valid.any() for pair in pairs)} of {count} got a mask")


@app.command()
@with_settings(_SETTINGS)
def cuts(data: Path, recipe: Path, config: ModelConfig, scenes: int = 40) -> None:
    """Scores each threshold and outline on scenes of the sites that a recipe holds out of DATA.

    They have their real parallax, and every made-up kind of change.
    """
    detector, rng = Detector(config, lap_engine(config)), np.random.default_rng(0)
    material = Material(data, validated(Recipe, read_settings(recipe)))
    pairs = [own for own in product(_THRESHOLDS, _OUTLINES) if own[0] > own[1]]
    counts: dict[Hysteresis, list[Counts]] = {
        Hysteresis(*own, config.min_region): [] for own in pairs
    }
    for _ in progress(range(scenes), "Comparing"):
        scene = make_scene(rng, material.place(rng, validation=True), _SCENE, material.props)
        label = scene.label(0, 1)
        for detector.hysteresis, own in counts.items():
            change = _compare(detector, *scene.images[:2])
            own.append(Counts.from_masks(change.mask, change.valid, label == 1, label == IGNORE))
    rows = [
        (
            f"{rule.threshold}",
            f"{rule.outline}",
            score(own).f1,
            f"{100 * np.mean([c.false_alarms / c.total for c in own]):.2f}",
        )
        for rule, own in counts.items()
    ]
    print_table(("threshold", "outline", "F1", "falsely flagged, %"), rows)


def paste(rng: Generator, image: Array, cutouts: Sequence[Path], side: int) -> Array:
    """One with that longer side, somewhere in the middle half of the image. Gives its mask."""
    cutout = read_cutout(pick(rng, cutouts))
    size = np.ceil(np.multiply(image_size(cutout), side / max(cutout.shape[:2]))).astype(int)
    cutout = resized(cutout, tuple(size.tolist())).astype(np.float32)
    x, y = (rng.uniform(0.15, 0.85, 2) * (image_size(image) - size)).astype(int)
    window, truth = np.s_[y : y + size[1], x : x + size[0]], np.zeros(image.shape[:2], bool)
    image[window] = blend(image[window].astype(np.float32), cutout[..., :3], cutout[..., 3:] / 255)
    truth[window] = cutout[..., 3] > cutout[..., 3].max() / 2
    return truth


def _enlarged(image: Array) -> Array:
    return resized(image, (round(image.shape[1] * _ROWS / len(image)), _ROWS))


def _compare(detector: Detector, before: Array, after: Array) -> Change:
    with suppress(NotAlignedError, UnusableImageError):
        return detector.detect(before, after)
    return Change.unseen(after)


if __name__ == "__main__":
    app()
