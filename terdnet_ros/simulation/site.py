"""A building, and where its loose objects and people are in each of two laps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from terdnet_ros.frames import Array
from terdnet_ros.simulation.building import building
from terdnet_ros.simulation.fields import log_uniform
from terdnet_ros.simulation.loop import Loop
from terdnet_ros.simulation.plan import RoutePlan
from terdnet_ros.simulation.solids import Thing, carton_or_drum, model_from, person

Place = tuple[Array, float]  # Position and yaw.
_SPOTS = 16
_UNCHANGED = 4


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
        self._walks = rng.random((plan.passers_by, 3))

    def people_at(self, seconds: float) -> list[Place]:
        """They walk the loop against the robot, on either side of it."""
        places = []
        for start, pace, lane in self._walks:
            walked = start * self.loop.length - (0.6 + 0.6 * pace) * seconds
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
