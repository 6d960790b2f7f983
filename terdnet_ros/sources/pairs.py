"""Folders of image pairs, with or without labels."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from terdnet_ros.errors import InputError
from terdnet_ros.frames import Array, resized_mask, size_of
from terdnet_ros.sources.image_files import find_images, read_rgb


@dataclass(frozen=True)
class LabelledPair:
    t0: Path
    t1: Path
    mask: Path | None
    ignore: Path | None


def images_by_stem(folder: Path) -> dict[str, Path]:
    images: dict[str, Path] = {}
    for path in find_images(folder):
        if images.setdefault(path.stem, path) != path:
            raise InputError(f"{images[path.stem]} and {path} have the same stem; rename one.")
    return images


def labelled_sets(root: Path, *, need_masks: bool = True) -> dict[str, list[LabelledPair]]:
    """Every folder at or below `root` that has `t0/`, `t1/` and `mask/`, by relative path.

    Without `need_masks`, a folder may have no masks at all.
    """
    sets = {}
    for folder in sorted(path.parent for path in root.glob("**/t1")):
        t0, t1, mask, ignore = (images_by_stem(folder / n) for n in ("t0", "t1", "mask", "ignore"))
        partnered = set(t0) & set(mask) if mask or need_masks else set(t0)
        if incomplete := sorted(set(t1) - partnered):
            raise InputError(f"In {folder}, t1/{incomplete[0]} has no partner in t0/ or mask/.")
        if t1:
            sets[folder.relative_to(root).as_posix()] = [
                LabelledPair(t0[stem], t1[stem], mask.get(stem), ignore.get(stem)) for stem in t1
            ]
    if not sets:
        raise InputError(f"No folder with images in t0/, t1/ and mask/ was found under {root}.")
    return sets


def read_mask(path: Path, size: tuple[int, int] | None = None) -> Array:
    """bool at the given (width, height) or its own. Any colour but black is set."""
    return as_mask(read_rgb(path), size, is_lossy=path.suffix.lower() in (".jpg", ".jpeg"))


def as_mask(image: Array, size: tuple[int, int] | None, *, is_lossy: bool) -> Array:
    mask = np.maximum.reduce(cv2.split(image)) > (127 if is_lossy else 0)
    return resized_mask(mask, size or size_of(mask))
