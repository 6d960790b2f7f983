"""The photos, cut-out objects and real revisits that scenes are made from."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from terdnet_ros.alignment.aligner import align
from terdnet_ros.alignment.view import View as AlignmentView
from terdnet_ros.detection.composite import in_view_of
from terdnet_ros.errors import InputError
from terdnet_ros.frames import Array, size_of
from terdnet_ros.sources.image_files import decode, find_images, read_rgb
from terdnet_ros.training.recipe import Recipe


@dataclass(frozen=True, eq=False)
class View:
    """A background, and a mask that is 255 where its pixels are its own."""

    image: Array
    covered: Array

    @classmethod
    def whole(cls, image: Array) -> "View":
        return cls(image, np.full(image.shape[:2], 255, np.uint8))


class Material:
    """A folder with `photos/`, and optionally `objects/` and `revisits/SET/FOLDER/`."""

    def __init__(self, root: Path, recipe: Recipe) -> None:
        self._recipe = recipe
        self.photos = find_images(root / "photos", "**/*")
        self.objects = find_images(root / "objects", "**/*")
        if len(self.photos) < 2:
            raise InputError(f"Training needs at least two images in {root / 'photos'}.")
        self.revisits: dict[str, list[list[Path]]] = {}
        visits = find_images(root / "revisits", "*/*/*")
        for folder, paths in groupby(visits, lambda path: path.parent):
            self.revisits.setdefault(folder.parent.name, []).append(list(paths))
        if missing := {*recipe.laps, *recipe.fixed_cameras} - set(self.revisits):
            raise InputError(f"The recipe names sets not in {root / 'revisits'}: {sorted(missing)}")

    def photo(self, rng: Generator) -> Array:
        return read_rgb(self.photos[rng.integers(len(self.photos))])

    def cutout(self, rng: Generator) -> Array:
        """uint8 RGBA."""
        path = self.objects[rng.integers(len(self.objects))]
        try:
            image = decode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        except InputError as error:
            raise InputError(f"Cannot read {path}: {error}") from error
        if image.shape[2:] != (4,) or image.dtype != np.uint8:
            raise InputError(f"{path} must be 8-bit RGBA, transparent around the object.")
        return cv2.cvtColor(image, cv2.COLOR_BGRA2RGBA)

    def revisit(self, rng: Generator, count: int) -> list[View]:
        """Real views of one place, aligned to the first as the detector would align them."""
        names = sorted(self.revisits)
        # Large sets come more often, but do not drown the small ones.
        weights = np.array([sum(map(len, self.revisits[name])) ** 0.4 for name in names])
        name = names[rng.choice(len(names), p=weights / weights.sum())]
        first, *others = (read_rgb(path) for path in self._visits(rng, name, 2 * count))
        views, anchor = [View.whole(first)], AlignmentView.of(first)
        for image in others:
            if len(views) == count:
                break
            alignment = align(anchor, AlignmentView.of(image))
            if alignment.confirmed or name in self._recipe.fixed_cameras:
                to_live = alignment.warp.to_live.resized(size_of(first), size_of(image))
                covered = np.uint8(255) * to_live.visible
                views.append(View(in_view_of(first, image, to_live), covered))
        return [views[i % len(views)] for i in range(count)]

    def _visits(self, rng: Generator, name: str, count: int) -> list[Path]:
        folders = self.revisits[name]
        if name in self._recipe.laps:
            progress = rng.random()
            middles = [int(progress * len(lap)) for lap in folders]
            nearby = [
                path
                for lap, middle in zip(folders, middles, strict=True)
                for path in lap[max(middle - 1, 0) : middle + 2]
            ]
        else:
            sizes = np.array([len(folder) for folder in folders])
            nearby = folders[rng.choice(len(folders), p=sizes / sizes.sum())]
        return [nearby[i] for i in rng.permutation(len(nearby))[:count]]
