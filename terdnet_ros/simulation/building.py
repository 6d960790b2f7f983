"""What never changes on a site: floor, walls and racks around a loop."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from terdnet_ros.frames import Array
from terdnet_ros.simulation.loop import RADIUS, Loop
from terdnet_ros.simulation.solids import CARTON_COLOURS, Solid
from terdnet_ros.simulation.textures import carton_face, mottled

_TO_WALL = 2.9  # From the route.
_WALL_HEIGHT = 4.0
_BAY = 1.3


def building(loop: Loop, rng: Generator, *, bare: bool) -> list[Solid]:
    inner = np.array(loop.straights) / 2
    outer = inner + RADIUS + _TO_WALL
    floor, wall = (
        mottled(rng, rng.uniform(*shades) + rng.uniform(-8, 8, 3), 512)
        for shades in ((100, 160), (170, 225))
    )
    solids = [_box((0, 0, -0.05), (*outer, 0.05), floor)]
    if bare:
        solids.append(_box((0, 0, _WALL_HEIGHT / 2), (*inner + 0.3, _WALL_HEIGHT / 2), wall))
    for side in range(4):
        away, along = outer[side % 2], outer[1 - side % 2]
        door = carton_face(rng, rng.integers(60, 160, 3))
        parts = [
            _box((away, 0, _WALL_HEIGHT / 2), (0.05, along, _WALL_HEIGHT / 2), wall),
            _box((away, 0, 0.05), (0.06, along, 0.05), floor // 2),
            _box((away - 0.06, 0, 1), (0.02, 0.45, 1), door),
        ]
        if not bare:
            parts += _racks(rng, away - 0.45, along - 0.85)
        turn = Rotation.from_euler("z", side * np.pi / 2)
        solids += [replace(p, centre=turn.apply(p.centre), yaw=side * np.pi / 2) for p in parts]
    return solids


def _racks(rng: Generator, away: float, along: float) -> Iterator[Solid]:
    """A rack of cartons on each side of the door, and a line on the floor."""
    posts, beams, line = (
        mottled(rng, colour, 64) for colour in ((40, 70, 140), (215, 110, 30), (220, 190, 40))
    )
    yield _box((away - 0.5, 0, 0), (0.04, along, 0.002), line)
    bays = int((along - 0.7) / _BAY)
    for side in (-1, 1):
        edges = side * (0.7 + _BAY * np.arange(bays + 1))
        for edge in edges:
            yield _box((away - 0.35, edge, 1.2), (0.03, 0.03, 1.2), posts)
        for level in (0.15, 0.9, 1.65):
            yield _box((away, edges.mean(), level), (0.35, bays * _BAY / 2, 0.035), beams)
            for slot in range(2 * bays):
                if rng.random() < 0.8:
                    half = rng.uniform((0.2, 0.16, 0.12), (0.3, 0.27, 0.3))
                    centre = (away, edges[0] + side * _BAY * (slot + 0.5) / 2, level + half[2])
                    yield _box(centre, half, carton_face(rng, rng.choice(CARTON_COLOURS)))


def _box(centre: ArrayLike, half: ArrayLike, texture: Array) -> Solid:
    return Solid("box", np.array(centre, float), np.array(half, float), texture)
