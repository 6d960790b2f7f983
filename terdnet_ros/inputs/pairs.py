"""An image pair with its labels, and how those are read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from terdnet_ros.errors import InputError
from terdnet_ros.frames import Array, image_size, resized_mask
from terdnet_ros.images import find_images, read_rgb

FOLDS = 5
Polarity = Literal["white", "black"]  # What marks change. White stands for any colour but black.
Split = Literal["", "train", "validation", "test"]


@dataclass(frozen=True)
class LabelledPair:
    t0: Path
    t1: Path
    masks: tuple[Path, ...] = ()  # Change is what any of them marks.
    ignore: Path | None = None
    palette: Polarity | Literal["sky"] = "white"  # With "sky", white is no change either.
    split: Split = ""
    fold: int | None = None  # The one that tests it or, if it has a split, that it belongs to.
    place: str = ""  # Pairs of one place must not be parted between training and validation.
    is_augmented: bool = False  # Whether it is already one of several crops or rotations.

    def truth(self, size: tuple[int, int] | None = None) -> Array:
        """bool at the given (width, height) or its own."""
        first = self._marked(self.masks[0], size)
        return np.logical_or.reduce(
            [first, *(self._marked(m, image_size(first)) for m in self.masks[1:])]
        )

    def ignored(self, size: tuple[int, int]) -> Array | None:
        return read_mask(self.ignore, size) if self.ignore else None

    def split_in(self, fold: int | None) -> Split | None:
        """None if it belongs to another fold's split."""
        if fold is None or self.fold is None:
            return self.split
        if self.split:
            return self.split if self.fold == fold else None
        return "test" if self.fold == fold else "train"

    def _marked(self, path: Path, size: tuple[int, int] | None) -> Array:
        if self.palette != "sky":
            return read_mask(path, size) ^ (self.palette == "black")
        grey = cv2.cvtColor(read_rgb(path), cv2.COLOR_RGB2GRAY)
        return resized_mask((grey > 0) & (grey < 255), size or image_size(grey))


def images_by_stem(folder: Path) -> dict[str, Path]:
    images: dict[str, Path] = {}
    for path in find_images(folder):
        if images.setdefault(path.stem, path) != path:
            raise InputError(f"{images[path.stem]} and {path} have the same stem; rename one.")
    return images


def read_mask(path: Path, size: tuple[int, int] | None = None) -> Array:
    """bool at the given (width, height) or its own. Any colour but black is set."""
    return as_mask(read_rgb(path), size, is_lossy=path.suffix.lower() in (".jpg", ".jpeg"))


def as_mask(image: Array, size: tuple[int, int] | None, *, is_lossy: bool) -> Array:
    mask = np.maximum.reduce(cv2.split(image)) > (127 if is_lossy else 0)
    return resized_mask(mask, size or image_size(mask))
