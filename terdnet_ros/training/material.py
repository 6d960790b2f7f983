"""The photos, cut-out objects and real revisits that scenes are made from."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
from numpy.random import Generator

from terdnet_ros.alignment.aligner import align
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.datasets import Sets, labelled_sets
from terdnet_ros.frames import Array
from terdnet_ros.geometry.view import View
from terdnet_ros.images import decode, find_images, read_rgb
from terdnet_ros.inputs.pairs import Polarity
from terdnet_ros.training.places import VISITS, Place, Props, Visit
from terdnet_ros.training.recipe import Recipe

Item = TypeVar("Item")
_REAL = "revisits", "multiview"  # Unchanged places at other times, and from other positions.
_REAL_SHARE = 0.55
_PLANE_SHARE = 0.25  # Of their alignments. A plane leaves all the parallax in.


def pick(rng: Generator, items: Sequence[Item]) -> Item:
    return items[int(rng.integers(len(items)))]


class Material:
    """A folder with photos/, and optionally objects/, meshes/, revisits/ and multiview/."""

    def __init__(self, root: Path, recipe: Recipe) -> None:
        self.root, self._laps, self._fixed_cameras = root, recipe.laps, recipe.fixed_cameras
        find = partial(find_images, unsupported=False)  # One stray photo must not end a long run.
        self._photos = find(root / "photos", "**/*")
        if len(self._photos) < 2:
            raise InputError(f"Training needs at least two images in {root / 'photos'}.")
        self._albums = _by_folder(self._photos)
        objects = find(root / "objects", "**/*")
        self._revisits: dict[str, list[list[Path]]] = {}
        for kind in _REAL:
            for folder, paths in _by_folder(find(root / kind, "*/*/*")).items():
                self._revisits.setdefault(folder.parent.name, []).append(paths)
        named = {*recipe.laps, *recipe.fixed_cameras, *recipe.foliage, *recipe.held_out}
        if missing := sorted(named - set(self._revisits)):
            raise InputError(
                f"The recipe names sets not in {' or '.join(_REAL)} of {root}: {missing}"
            )
        self._held_out = recipe.held_out
        leaves = [path for name in recipe.foliage for path in chain(*self._revisits[name])]
        self.props = Props(
            self.photo,
            (lambda rng: read_cutout(pick(rng, objects))) if objects else None,
            partial(_any_image, leaves) if leaves else None,
        )

    @property
    def files(self) -> list[tuple[str, int]]:
        """Their names and sizes."""
        return [
            (str(path.relative_to(self.root)), path.stat().st_size)
            for folder in ("photos", "objects", "meshes", *_REAL)
            for path in sorted((self.root / folder).rglob("*.*"))
        ]

    def photo(self, rng: Generator) -> Array:
        return _any_image(self._photos, rng)

    def place(self, rng: Generator, *, validation: bool = False) -> Place:
        if validation and self._held_out:
            return self._revisited(rng, self._held_out)
        sets = [name for name in self._revisits if name not in self._held_out]
        if sets and rng.random() < _REAL_SHARE:
            return self._revisited(rng, sets)
        album = self._albums[_by_root_of_size(rng, {k: len(v) for k, v in self._albums.items()})]
        return Place.from_photo(_any_image(album, rng), _any_image(album, rng))

    def _revisited(self, rng: Generator, sets: Sequence[str]) -> Place:
        sizes = {name: sum(map(len, self._revisits[name])) for name in sets}
        name = _by_root_of_size(rng, sizes)
        first, *others = self._visits(rng, name)
        anchor = read_rgb(first)
        visits, view = [Visit.whole(anchor)], View.from_image(anchor)
        for image in map(read_rgb, others):
            is_plane = rng.random() < _PLANE_SHARE
            alignment = align(
                view, View.from_image(image), "homography" if is_plane else "parallax"
            )
            if alignment.confirmed or name in self._fixed_cameras:
                visits.append(Visit.whole(image).seen_from(anchor, alignment.warp))
            if len(visits) == VISITS:
                break
        other = _any_image(self._lap(name, first) if name in self._laps else self._photos, rng)
        return Place([visits[i % len(visits)] for i in range(VISITS)], other, is_real=True)

    def _lap(self, name: str, path: Path) -> list[Path]:
        return next(lap for lap in self._revisits[name] if path in lap)

    def _visits(self, rng: Generator, name: str) -> list[Path]:
        folders = self._revisits[name]
        if name in self._laps:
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
        return [nearby[i] for i in rng.permutation(len(nearby))[: 2 * VISITS]]


def _any_image(paths: Sequence[Path], rng: Generator) -> Array:
    return read_rgb(pick(rng, paths))


def read_cutout(path: Path) -> Array:
    try:
        image = decode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    except InputError as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    if image.shape[2:] != (4,) or image.dtype != np.uint8:
        raise InputError(f"{path} must be 8-bit RGBA, transparent around the object.")
    return cv2.cvtColor(image, cv2.COLOR_BGRA2RGBA)


def _by_folder(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    folders = defaultdict(list)
    for path in paths:
        folders[path.parent].append(path)
    return dict(folders)


def _by_root_of_size(rng: Generator, sizes: dict[Item, int]) -> Item:
    """Large collections come more often, but do not drown the small ones."""
    weights = np.array(list(sizes.values())) ** 0.4
    return list(sizes)[rng.choice(len(sizes), p=weights / weights.sum())]


def open_data(root: Path, recipe: Recipe, polarity: Polarity | None = None) -> Material | Sets:
    """Of several sets, those that are named for the recipe's benchmark."""
    if (root / "photos").is_dir():
        return Material(root, recipe)
    sets = labelled_sets(root, polarity=polarity)
    own = {n: pairs for n, pairs in sets.items() if recipe.benchmark in n.lower().split("/")}
    return own or sets


def identify_data(data: Material | Sets) -> list[tuple[str, int]]:
    """The same on another machine, or once the data has moved."""
    if isinstance(data, Material):
        return data.files
    return [(f"{p.t1.name} {p.palette}", p.t1.stat().st_size) for own in data.values() for p in own]
