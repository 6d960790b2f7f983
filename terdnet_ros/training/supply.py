"""Numbered turns of scenes, which are made once and kept on disk."""

import hashlib
import math
from functools import lru_cache
from pathlib import Path
from uuid import uuid4

import numpy as np

from terdnet_ros.training.material import Material
from terdnet_ros.training.recipe import Recipe
from terdnet_ros.training.scenes import MadeUpScenes, Scene, make_scene
from terdnet_ros.version import __version__

TURN = 10  # Scenes. A rendered site is worth building only for several.
_OPEN_FILES = 200


class SceneSupply(MadeUpScenes):
    """A scene is read from disk when it is needed, so that they need not all fit in memory."""

    def __init__(
        self,
        recipe: Recipe,
        material: Material,
        size: tuple[int, int],
        cache: Path,
        *,
        validation: bool = False,
    ) -> None:
        self._recipe, self._material, self._size, self._cache = recipe, material, size, cache
        self._validation = validation
        sets = recipe.laps, recipe.fixed_cameras, recipe.foliage, recipe.held_out
        origin = (__version__, size, sets, recipe.seed, material.files, validation)
        self._origin = hashlib.sha256(repr(origin).encode()).hexdigest()[:16]
        self._opened = lru_cache(_OPEN_FILES)(self.turn)
        self.turns = range(math.ceil(len(self) / TURN))
        cache.mkdir(parents=True, exist_ok=True)

    def __len__(self) -> int:
        return self._recipe.validation_scenes if self._validation else self._recipe.scenes

    def __getitem__(self, index: int) -> Scene:  # type: ignore[override]
        turn, own = divmod(range(len(self))[index], TURN)
        return self._opened(turn)[own]

    def turn(self, number: int) -> list[Scene]:
        share = self._recipe.rendered_share
        is_rendered = int((number + 1) * share) > int(number * share)
        path = (
            self._cache / f"{self._origin}-{'rendered' if is_rendered else 'photos'}-{number}.npy"
        )
        if not path.exists():
            scenes = self._make([self._recipe.seed, self._validation, number], is_rendered)
            record = [(name, a.dtype, a.shape) for name, a in scenes[0]._asdict().items()]
            partial = path.with_name(f"{uuid4().hex}.npy")
            np.save(partial, np.array(scenes, record))
            partial.replace(path)
        records = np.asarray(np.load(path, mmap_mode="r"))
        return list(map(Scene, *(records[name] for name in Scene._fields)))

    def _make(self, seed: list[int], is_rendered: bool) -> list[Scene]:
        material = self._material
        *own, for_site = (np.random.default_rng([*seed, index]) for index in range(TURN + 1))
        if is_rendered:
            from terdnet_ros.training.rendered import rendered_places  # It needs MuJoCo.

            places = rendered_places(for_site, material, self._size, TURN)
        else:
            places = [material.place(rng, validation=self._validation) for rng in own]
        return [
            make_scene(rng, place, self._size, material.props)
            for rng, place in zip(own, places, strict=True)
        ]
