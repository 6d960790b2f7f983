"""Places from the simulator's training split: true parallax, shadows and alignment errors."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from terdnet_ros.alignment.aligner import align
from terdnet_ros.frames import Array, image_size, resized
from terdnet_ros.geometry.camera import Lens
from terdnet_ros.geometry.poses import pose_matrix
from terdnet_ros.geometry.view import View
from terdnet_ros.simulation.fields import log_uniform, mottled
from terdnet_ros.simulation.plan import RoutePlan
from terdnet_ros.simulation.renderer import LIGHTS, Lights, Renderer
from terdnet_ros.simulation.route import camera_pose, make_camera, pose_error
from terdnet_ros.simulation.site import LooseObject, Site
from terdnet_ros.simulation.solids import Solid, carton_or_drum, model_from
from terdnet_ros.training.material import Material, pick
from terdnet_ros.training.places import VISITS, Place, Visit

_LAPS = np.arange(VISITS) * 2 // VISITS
_GONE, _NEW = 1, 2
_CLUTTER = 36


def rendered_places(
    rng: Generator, material: Material, size: tuple[int, int], count: int
) -> list[Place]:
    """Places along one site, each with two visits in each lap."""
    plan = RoutePlan(
        seed=int(rng.integers(2**31)),
        split="train",
        site="corridor" if rng.random() < 0.2 else "storeroom",
        field_of_view=rng.uniform(55, 100),
        lens="fisheye" if rng.random() < 0.15 else "pinhole",
    )
    site = Site(plan)
    site.objects += _clutter(rng, site, material)
    site.fixed += _furniture(rng, site)
    if rng.random() < 0.75:
        site.fixed = [_papered(rng, solid, material) for solid in site.fixed]
    camera = make_camera(plan)

    def place(renderer: Renderer, travelled: float) -> Place:
        spread, has_depth = pick(rng, [0.3, 1, 1.7, 2.5]), rng.random() < 0.4
        has_pose, aside = has_depth or rng.random() < 0.6, rng.uniform(-70, 15)
        visits, views, mount = [], [], _mount(rng)
        lights = _lights(rng)
        for lap in _LAPS.tolist():
            ahead, outwards, turn = rng.normal(0, spread * np.array([0.12, 0.13, 3]))
            pose = camera_pose(
                site.loop, travelled + ahead, np.clip(outwards, -0.6, 0.6), aside + turn
            )
            pose = pose @ mount @ pose_error(rng, 0.02 * spread, spread)
            lights = _lights(rng) if rng.random() < 0.7 else lights
            image = resized(renderer.colour(pose, lap, (), lights), size)
            depth, other = (renderer.depth(pose, shown) for shown in (lap, 1 - lap))
            is_own = resized((depth < other - 1e-3).astype(np.float32), size) > 0.5
            visits.append(Visit(image, np.uint8(_NEW if lap else _GONE) * is_own))
            reported = pose @ pose_error(rng, 0.04 * spread, spread)
            known = (camera, reported, depth if has_depth else None) if has_pose else ()
            views.append(View.from_image(image, *known))
        warped = [
            visit.seen_from(visits[0].image, align(views[0], view).warp)
            for visit, view in zip(visits[1:], views[1:], strict=True)
        ]
        return Place([visits[0], *warped], material.photo(rng), True, [_LAPS == 0, _LAPS == 1])

    # Drawn larger, as a camera's image is, so that edges are smooth at the working size.
    with closing(
        Renderer(site, Lens.from_camera(camera, (size[0] * 3 // 2, size[1] * 3 // 2)))
    ) as renderer:
        return [
            place(renderer, site.loop.length * (i + rng.random()) / count) for i in range(count)
        ]


def _mount(rng: Generator) -> Array:
    """A camera that is higher or lower, looks down, and is a little rolled."""
    turn = Rotation.from_euler("xz", [-abs(rng.normal(0, 18)), rng.normal(0, 5)], degrees=True)
    return pose_matrix(np.array([0, rng.uniform(-0.9, 0.3), 0]), turn)


def _furniture(rng: Generator, site: Site) -> Iterator[Solid]:
    """Tables, stools, posts and screens close to the route, which have the most parallax."""
    for _ in range(rng.integers(4, 22)):
        aside = rng.uniform(1.1, 2) * rng.choice([1, 1, -1])
        foot, heading = site.loop.at(rng.random() * site.loop.length, aside)
        look = mottled(rng, rng.uniform(20, 220) + rng.normal(0, 25, 3), 64)
        box = partial(Solid, "box", texture=look, yaw=heading)
        if rng.random() < 0.5:
            half = np.array(
                [log_uniform(rng, 0.02, 0.5), log_uniform(rng, 0.02, 0.3), rng.uniform(0.3, 1.1)]
            )
            yield box(foot + half * (0, 0, 1), half)
            continue
        top, height = (
            np.array([rng.uniform(0.18, 0.6), rng.uniform(0.18, 0.35), 0.02]),
            rng.uniform(0.4, 1),
        )
        yield box(foot + np.array([0, 0, height]), top)
        for corner in product((-0.9, 0.9), (-0.9, 0.9), (0,)):
            leg = Rotation.from_euler("z", heading).apply(top * corner) + np.array(
                [0, 0, height / 2]
            )
            yield box(foot + leg, np.array([0.015, 0.015, height / 2]))


def _clutter(rng: Generator, site: Site, material: Material) -> Iterator[LooseObject]:
    """Objects of all sizes, many of them small, and some in front of others."""
    meshes = material.root / "meshes"
    for _ in range(_CLUTTER):
        is_model = meshes.is_dir() and rng.random() < 0.35
        thing = model_from(meshes, rng) if is_model else carton_or_drum(rng)
        thing = thing.scaled(log_uniform(rng, 0.12, 1.4))
        if not is_model:
            thing = replace(thing, solids=[_papered(rng, s, material) for s in thing.solids])
        position = site.loop.at(rng.random() * site.loop.length, rng.uniform(0.8, 2.1))[0]
        position[2] = rng.uniform(0.3, 1.6) * (rng.random() < 0.2)  # As if on a shelf.
        spot = position, rng.uniform(0, np.pi)
        change, places = pick(
            rng, [("added", (None, spot)), ("removed", (spot, None)), ("none", (spot, spot))]
        )
        yield LooseObject(thing, change, places)


def _papered(rng: Generator, solid: Solid, material: Material) -> Solid:
    if rng.random() < 0.5:
        return solid
    photo = resized(material.photo(rng), image_size(solid.texture))
    share = rng.uniform(0.3, 1)
    return replace(solid, texture=(share * photo + (1 - share) * solid.texture).astype(np.uint8))


def _lights(rng: Generator) -> Lights:
    usual = list(LIGHTS.values())[rng.choice(len(LIGHTS), p=(0.5, 0.35, 0.15))]
    hardness = np.exp(rng.normal(0, 0.3))
    return usual._replace(
        lamp_position=(*rng.normal(0, 3, 2), 11),
        lamp_colour=np.multiply(usual.lamp_colour, hardness),
        ambient=np.divide(usual.ambient, hardness),
    )
