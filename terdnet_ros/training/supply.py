"""Numbered turns of scenes, which are made once and kept on disk."""

import hashlib
from pathlib import Path
from uuid import uuid4

import numpy as np

from terdnet_ros.training.material import Material
from terdnet_ros.training.recipe import Recipe
from terdnet_ros.training.scenes import Scene, make_scene
from terdnet_ros.version import __version__

TURN = 10  # Scenes. A rendered site is worth building only for several.


class SceneSupply:
    def __init__(
        self, recipe: Recipe, material: Material, size: tuple[int, int], cache: Path
    ) -> None:
        self._recipe, self._material, self._size, self._cache = recipe, material, size, cache
        sets = recipe.laps, recipe.fixed_cameras, recipe.foliage
        origin = (__version__, self._size, sets, recipe.seed, material.files)
        self._origin = hashlib.sha256(repr(origin).encode()).hexdigest()[:16]
        cache.mkdir(parents=True, exist_ok=True)

    def turn(self, stream: int, number: int) -> list[Scene]:
        share = self._recipe.rendered_share
        is_rendered = int((number + 1) * share) > int(number * share)
        kind = "rendered" if is_rendered else "photos"
        path = self._cache / f"{self._origin}-{kind}-{stream}-{number}.npz"
        if not path.exists():
            scenes = self._make([self._recipe.seed, stream, number], is_rendered)
            partial = path.with_name(f"{uuid4().hex}.npz")
            np.savez(partial, *(np.stack(part) for part in zip(*scenes, strict=True)))
            partial.replace(path)
        with np.load(path) as parts:
            return [Scene(*scene) for scene in zip(*parts.values(), strict=True)]

    def _make(self, seed: list[int], is_rendered: bool) -> list[Scene]:
        material = self._material
        *own, for_site = (np.random.default_rng([*seed, index]) for index in range(TURN + 1))
        if is_rendered:
            from terdnet_ros.training.rendered import rendered_places  # It needs MuJoCo.

            places = rendered_places(for_site, material, self._size, TURN)
        else:
            places = [material.place(rng) for rng in own]
        return [
            make_scene(rng, place, self._size, material.props)
            for rng, place in zip(own, places, strict=True)
        ]
