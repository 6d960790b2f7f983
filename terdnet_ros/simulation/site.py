"""A building, and where its loose objects and people are in each of two laps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from terdnet_ros.frames import Array
from terdnet_ros.simulation.fields import carton_face, log_uniform, mottled
from terdnet_ros.simulation.plan import RoutePlan
from terdnet_ros.simulation.solids import (
    CARTON_COLOURS,
    Solid,
    Thing,
    carton_or_drum,
    model_from,
    person,
)

RADIUS = 1.5

_TO_WALL = 2.9  # From the route.
_WALL_HEIGHT = 4.0
_BAY = 1.3
_LEG = 4.0  # Metres that a person walks between two stops.

Place = tuple[Array, float]  # Position and yaw.
_SPOTS = 16
_UNCHANGED = 4


@dataclass(frozen=True)
class Loop:
    straights: tuple[float, float]  # Metres, along x and along y.

    @property
    def length(self) -> float:
        return 2 * sum(self.straights) + 2 * np.pi * RADIUS

    def at(self, travelled: float, outwards: float = 0) -> tuple[Array, float]:
        """The position (x, y, 0), `outwards` metres beside the route, and the heading."""
        left = travelled % self.length
        for side in range(4):
            straight, across = self.straights[side % 2], self.straights[1 - side % 2]
            if left <= straight + RADIUS * np.pi / 2 or side == 3:
                break
            left -= straight + RADIUS * np.pi / 2
        bend = max(left - straight, 0) / RADIUS
        centre = complex(min(left, straight) - straight / 2, -across / 2)
        position = (centre - 1j * (RADIUS + outwards) * np.exp(1j * bend)) * 1j**side
        return np.array([position.real, position.imag, 0]), side * np.pi / 2 + bend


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


@dataclass(frozen=True, eq=False)
class LooseObject:
    thing: Thing
    change: str  # added, removed, moved or none.
    places: tuple[Place | None, Place | None]  # In each lap.

    def summary(self) -> dict[str, Any]:
        """Centres in the map frame, and the size on the object's own axes, in metres."""
        lift = self.thing.extent * (0, 0, 0.5)
        before, after = (p and (p[0] + lift).round(3).tolist() for p in self.places)
        size = self.thing.extent.round(3).tolist()
        return {"change": self.change, "before": before, "after": after, "size": size}


class Site:
    def __init__(self, plan: RoutePlan) -> None:
        rng = plan.random("building")
        self.loop = Loop((rng.uniform(1.5, 3), rng.uniform(0.5, 1.5)))
        self.fixed = building(self.loop, rng, bare=plan.site == "corridor")
        self.objects = self._loose_objects(plan)
        rng = plan.random("people")
        self.people = [person(rng) for _ in range(plan.passers_by)]
        self._walks, self._stops = rng.random((plan.passers_by, 3)), plan.stops

    def people_at(self, seconds: float) -> list[Place]:
        """They walk the loop against the robot, on either side of it."""
        places = []
        for start, pace, lane in self._walks:
            speed = 0.6 + 0.6 * pace
            legs, since = divmod(seconds, _LEG / speed + self._stops)
            walked = start * self.loop.length - _LEG * legs - min(speed * since, _LEG)
            places.append(self.loop.at(walked, 0.75 if lane > 0.5 else -0.75))
        return places

    def _loose_objects(self, plan: RoutePlan) -> list[LooseObject]:
        rng, sizes = plan.random("objects"), plan.random("sizes")
        changes = ["added"] * plan.added + ["removed"] * plan.removed + ["moved"] * plan.moved
        changes += ["none"] * _UNCHANGED
        # Spots lie outside the loop, where a camera that drives it looks.
        objects = []
        for change, spot in zip(changes, rng.permutation(_SPOTS), strict=False):
            thing = model_from(plan.meshes, rng) if plan.meshes else carton_or_drum(rng)
            thing = thing.scaled(log_uniform(sizes, plan.smallest, 1))
            along, outwards = spot * self.loop.length / _SPOTS, rng.uniform(1.35, 1.6)
            first, second = (
                (self.loop.at(along + shift, outwards)[0], rng.uniform(0, np.pi))
                for shift in (0, rng.choice([-1, 1]) * rng.uniform(0.3, 0.45))
            )
            places = {"added": (None, first), "removed": (first, None), "moved": (first, second)}
            objects.append(LooseObject(thing, change, places.get(change, (first, first))))
        return objects
