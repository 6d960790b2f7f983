"""The shapes that a site is built from."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.random import Generator

from terdnet_ros.errors import InputError
from terdnet_ros.frames import Array
from terdnet_ros.images import read_rgb
from terdnet_ros.simulation.fields import carton_face

CARTON_COLOURS = [(190, 150, 100), (170, 125, 80), (205, 175, 130), (215, 215, 205), (80, 120, 170)]
_WIDEST, _TALLEST = 0.75, 1.1


@dataclass(frozen=True, eq=False)
class Solid:
    shape: Literal["box", "cylinder", "ellipsoid"] | Path  # A path is an OBJ mesh.
    centre: Array  # For a mesh, where its origin goes.
    size: Array  # Half its extent on each axis. For a mesh, its scale.
    texture: Array
    yaw: float = 0.0


@dataclass(frozen=True, eq=False)
class Thing:
    """Solids that move as one, standing on the origin."""

    solids: list[Solid]
    extent: Array

    def scaled(self, factor: float) -> "Thing":
        solids = [replace(s, centre=s.centre * factor, size=s.size * factor) for s in self.solids]
        return Thing(solids, self.extent * factor)


def carton_or_drum(rng: Generator) -> Thing:
    half = rng.uniform((0.17, 0.17, 0.2), (0.3, 0.3, 0.48))
    if is_drum := rng.random() < 0.4:
        half[1], colour = half[0], rng.permutation([40, 90, 190])
    else:
        colour = rng.choice(np.array(CARTON_COLOURS))
    shape: Literal["box", "cylinder"] = "cylinder" if is_drum else "box"
    return Thing([Solid(shape, half * (0, 0, 1), half, carton_face(rng, colour))], 2 * half)


def model_from(folder: Path, rng: Generator) -> Thing:
    """One of the folders below that hold OBJ parts, each with a PNG of the same name."""
    models = sorted({path.parent for path in folder.rglob("*.obj")})
    if not models:
        raise InputError(f"There is no .obj file under {folder}.")
    parts = sorted(models[rng.integers(len(models))].glob("*.obj"))
    lines = (line.split() for part in parts for line in part.read_bytes().splitlines())
    try:
        corners = np.array([words[1:4] for words in lines if words[:1] == [b"v"]], float)
        low, extent = corners.min(axis=0), np.ptp(corners, axis=0)
    except ValueError as error:
        raise InputError(f"The .obj files in {parts[0].parent} hold no valid mesh.") from error
    scale = rng.uniform(0.7, 1) / max(np.hypot(*extent[:2]) / _WIDEST, extent[2] / _TALLEST)
    origin = -scale * (low + extent * (0.5, 0.5, 0))
    solids = [Solid(p, origin, np.full(3, scale), read_rgb(p.with_suffix(".png"))) for p in parts]
    return Thing(solids, scale * extent)


def person(rng: Generator) -> Thing:
    trousers, coat = (np.full((4, 4, 3), rng.integers(20, 200, 3), np.uint8) for _ in range(2))
    skin = np.full((4, 4, 3), rng.uniform(0.4, 1) * np.array([235, 190, 160]), np.uint8)
    parts = [
        ((0.0, 0.0, 1.15), (0.14, 0.21, 0.4), coat),
        ((0.0, 0.0, 1.63), (0.1, 0.09, 0.12), skin),
    ]
    for side in (-1, 1):
        parts.append(((0.06 * side, 0.1 * side, 0.47), (0.09, 0.08, 0.5), trousers))
        parts.append(((-0.05 * side, 0.24 * side, 1.12), (0.06, 0.05, 0.33), coat))
    solids = [Solid("ellipsoid", np.array(at), np.array(size), look) for at, size, look in parts]
    return Thing(solids, np.array([0.3, 0.6, 1.75]))
