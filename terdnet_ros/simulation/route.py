"""Two laps of a simulated site, as a robot's camera and localisation would report them."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from terdnet_ros.frames import NANOSECONDS, Array, Camera, Frame
from terdnet_ros.geometry.camera import Lens
from terdnet_ros.geometry.poses import pose_matrix
from terdnet_ros.inputs.writing import MOUNT, RouteBag
from terdnet_ros.simulation.fields import smooth_noise
from terdnet_ros.simulation.plan import RoutePlan
from terdnet_ros.simulation.renderer import LIGHTS, Renderer
from terdnet_ros.simulation.site import Loop, Site

_SIZE = (640, 480)
_START = 1_800_000_000 * NANOSECONDS
_DEPTH_RANGE = 20.0
_DEPTH_NOISE_AT_1_M = 0.004  # Metres.
_SENSOR_NOISE = {"day": 1.0, "evening": 1.5, "night": 3.0}


@dataclass(frozen=True, eq=False)
class Shot:
    frame: Frame  # Its pose has the plan's error.
    true_pose: Array
    changed: Array  # uint8: what differs from the first lap. People are no change.
    people: Array


class Route:
    """Frames are numbered through both laps. Close it, or use `contextlib.closing`."""

    def __init__(self, plan: RoutePlan) -> None:
        self.plan, self.site = plan, Site(plan)
        self.frames_per_lap = round(self.site.loop.length / plan.step)
        self._camera = make_camera(plan)
        self._renderer = Renderer(self.site, Lens.from_camera(self._camera, _SIZE))

    def true_pose(self, index: int) -> Array:
        """The second lap's frames fall between those of the first."""
        lap, loop = index // self.frames_per_lap, self.site.loop
        side, glance = lap * self.plan.random("lap").choice([-1, 1], 2)
        travelled = (index + 0.3 * lap) * loop.length / self.frames_per_lap
        plan = self.plan
        return camera_pose(
            loop, travelled, side * plan.offset, glance * plan.turn, plan.pitch, plan.roll
        )

    def reported_pose(self, index: int) -> Array:
        """Each is wrong by the plan's whole error, in a direction of its own."""
        plan, rng = self.plan, self.plan.random(f"pose {index}")
        pose = self.true_pose(index) @ pose_error(rng, plan.pose_error, plan.pose_angle_error)
        if drift := plan.drift * max(index / self.frames_per_lap - 1, 0):
            heading = plan.random("drift").uniform(0, 2 * np.pi)
            pose[:2, 3] += drift * np.array([np.cos(heading), np.sin(heading)])
            pose[:3, :3] = (
                Rotation.from_euler("z", 10 * drift, degrees=True).as_matrix() @ pose[:3, :3]
            )
        return pose

    def drive(self, frames: range) -> list[Shot]:
        """Without depth."""
        return [replace(s, frame=replace(s.frame, depth=None)) for s in map(self.shot, frames)]

    def shot(self, index: int) -> Shot:
        plan, lap, pose = self.plan, index // self.frames_per_lap, self.true_pose(index)
        rng, seconds = plan.random(f"frame {index}"), self.seconds(index)
        lighting, people = plan.lighting if lap else "day", self.site.people_at(seconds)
        image = self._renderer.colour(pose, lap, people, LIGHTS[lighting])
        grain = rng.normal(0, _SENSOR_NOISE[lighting], image.shape)
        image = np.rint(image + grain).clip(0, 255).astype(np.uint8)

        deserted = self._renderer.depth(pose, lap)
        depth = self._renderer.depth(pose, lap, people) if people else deserted
        first = self._renderer.depth(pose, 0) if lap else deserted
        on_people = depth < deserted - 1e-3
        changed = (np.abs(deserted - first) > 1e-3) & ~on_people
        if plan.depth_noise:
            depth = sensed(rng, depth, image, plan.depth_noise)
        # Centimetre steps compress to a third of the size.
        measured = np.where(depth < _DEPTH_RANGE, depth.round(2), 0)
        stamp = _START + round(seconds * NANOSECONDS)
        frame = Frame(stamp, image, self.reported_pose(index), self._camera, measured)
        return Shot(frame, pose, np.uint8(255) * changed, np.uint8(255) * on_people)

    def seconds(self, index: int) -> float:
        return round(index * self.plan.step / self.plan.speed, 6)

    def write(self, out: Path, track: Callable[[range], Iterable[int]]) -> None:
        """A bag in the folder `out`, with `truth.json` beside its files."""
        with RouteBag(out, jpeg_quality=80) as bag:
            for index in track(range(2 * self.frames_per_lap)):
                shot = self.shot(index)
                bag.add(shot.frame, shot.changed, shot.people if self.site.people else None)
        truth = {
            "plan": self.plan.model_dump(mode="json"),
            "second_lap_starts": self.seconds(self.frames_per_lap),
            "objects": [loose.summary() for loose in self.site.objects],
        }
        (out / "truth.json").write_text(json.dumps(truth, indent=2) + "\n")

    def close(self) -> None:
        self._renderer.close()


def make_camera(plan: RoutePlan) -> Camera:
    (width, height), half_field = _SIZE, np.radians(plan.field_of_view) / 2
    is_fisheye = plan.lens == "fisheye"
    focal = width / 2 / (half_field if is_fisheye else np.tan(half_field))
    K = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
    return Camera(*_SIZE, K, "equidistant", (0.0,) * 4) if is_fisheye else Camera(*_SIZE, K)


def camera_pose(
    loop: Loop, travelled: float, outwards: float, turn: float, pitch: float = 6, roll: float = 0
) -> Array:
    """On a robot beside the route, which looks `turn` degrees to the left."""
    position, heading = loop.at(travelled, outwards)
    angles = np.radians([turn, pitch, roll]) + np.array([heading, 0, 0])
    return pose_matrix(position, Rotation.from_euler("ZYX", angles)) @ MOUNT


def sensed(rng: Generator, depth: Array, image: Array, strength: float) -> Array:
    """As a stereo camera measures it: worse with the square of the range, and 0 in its holes.

    Those lie beside edges, on what is dark, and here and there.
    """
    ripples, patches = (smooth_noise(rng, depth.shape, cell) for cell in (6, 30))
    noisy = depth + strength * _DEPTH_NOISE_AT_1_M * depth**2 * ripples
    is_shadowed = cv2.erode(depth, np.ones((3, 11))) < 0.9 * depth
    is_dark = cv2.blur(image.max(axis=2), (5, 5)) < 0.25 * image.mean()
    return np.where(is_shadowed | is_dark | (patches > 2 / strength), 0, noisy).astype(np.float32)


def pose_error(rng: Generator, metres: float, degrees: float) -> Array:
    return pose_matrix(
        metres * _direction(rng), Rotation.from_rotvec(degrees * _direction(rng), degrees=True)
    )


def _direction(rng: Generator) -> Array:
    vector = rng.normal(size=3)
    return vector / np.linalg.norm(vector)
