"""Drawing a site with MuJoCo."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from terdnet_ros.errors import InputError
from terdnet_ros.frames import Array, remap_image
from terdnet_ros.geometry.camera import Lens
from terdnet_ros.simulation.plan import Lighting
from terdnet_ros.simulation.site import Place, Site
from terdnet_ros.simulation.solids import Solid

# torch loads Triton sooner or later, and it crashes if OSMesa's copy of LLVM was loaded first.
with suppress(ImportError):
    import triton  # noqa: F401
os.environ.setdefault("MUJOCO_GL", "osmesa")  # It needs neither a screen nor a GPU.
try:
    import mujoco
except (ImportError, AttributeError) as error:  # PyOpenGL raises the second without OSMesa.
    raise InputError(
        "Simulating needs this package's `render` extra, and OSMesa (Debian's libosmesa6)."
    ) from error


class Lights(NamedTuple):
    lamp_position: ArrayLike
    lamp_colour: ArrayLike
    ambient: ArrayLike
    headlight: float


LIGHTS: dict[Lighting, Lights] = {
    "day": Lights((1.5, -1.0, 11), (0.55, 0.55, 0.55), (0.42, 0.42, 0.44), 0.3),
    "evening": Lights((-1.5, 1.2, 11), (0.5, 0.42, 0.3), (0.33, 0.3, 0.27), 0.3),
    "night": Lights((3.0, 2.5, 11), (0.12, 0.13, 0.2), (0.05, 0.05, 0.07), 0.25),
}
_HIDDEN: Place = (np.array([0, 0, -10]), 0)
_LARGEST_SIDE = 1600


class Renderer:
    """MuJoCo draws a pinhole view that holds the lens's field, and the lens samples it."""

    def __init__(self, site: Site, lens: Lens) -> None:
        flat = lens.rays[..., :2]
        reach = np.abs(flat).max(axis=(0, 1))
        focal = min(lens.focal, _LARGEST_SIDE / 2 / reach.max())
        width, height = (np.rint(2 * focal * reach).astype(int) + 1).tolist()
        self._samples = (focal * flat + (np.array([width, height]) - 1) / 2).astype(np.float32)
        self._site = site
        self._spec = mujoco.MjSpec()
        self._spec.visual.global_.offwidth, self._spec.visual.global_.offheight = width, height
        self._spec.visual.quality.shadowsize = 2048
        world = self._spec.worldbody
        world.add_camera(fovy=np.degrees(2 * np.arctan(height / 2 / focal)))
        world.add_light(pos=(0, 0, 11), cutoff=55, exponent=0, specular=(0, 0, 0))
        self._add(world, site.fixed)
        for thing in [*(loose.thing for loose in site.objects), *site.people]:
            self._add(world.add_body(mocap=True), thing.solids)
        try:
            self._model = self._spec.compile()
        except ValueError as error:
            raise InputError(f"MuJoCo cannot load a mesh: {error}") from error
        self._data = mujoco.MjData(self._model)
        self._renderer = mujoco.Renderer(self._model, height, width)

    def colour(self, pose: Array, lap: int, people: Sequence[Place], lights: Lights) -> Array:
        model, headlight = self._model, self._model.vis.headlight
        model.light_pos[0], model.light_diffuse[0], headlight.ambient, own = lights
        model.light_dir[0] = -model.light_pos[0] / np.linalg.norm(model.light_pos[0])
        headlight.diffuse, headlight.specular = (own,) * 3, (0, 0, 0)
        self._renderer.disable_depth_rendering()
        return self._draw(pose, lap, people, in_colour=True)

    def depth(self, pose: Array, lap: int, people: Sequence[Place] = ()) -> Array:
        """Metres along the optical axis."""
        self._renderer.enable_depth_rendering()
        return self._draw(pose, lap, people, in_colour=False)

    def close(self) -> None:
        self._renderer.close()

    def _draw(self, pose: Array, lap: int, people: Sequence[Place], *, in_colour: bool) -> Array:
        self._model.cam_pos[0] = pose[:3, 3]
        # MuJoCo's camera looks along -z with y up.
        turn = Rotation.from_matrix(pose[:3, :3] @ np.diag([1, -1, -1]))
        self._model.cam_quat[0] = np.roll(turn.as_quat(), 1)  # MuJoCo has w first.
        places = [loose.places[lap] or _HIDDEN for loose in self._site.objects]
        places += people or [_HIDDEN] * len(self._site.people)
        for index, (position, yaw) in enumerate(places):
            self._data.mocap_pos[index], self._data.mocap_quat[index] = position, _quaternion(yaw)
        mujoco.mj_forward(self._model, self._data)
        self._renderer.update_scene(self._data, 0)
        self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = in_colour
        interpolation = cv2.INTER_LINEAR if in_colour else cv2.INTER_NEAREST
        view = self._renderer.render()
        return remap_image(view, self._samples, interpolation)

    def _add(self, body: Any, solids: Sequence[Solid]) -> None:
        for solid in solids:
            name = str(len(self._spec.materials))
            geom = body.add_geom(
                pos=solid.centre, quat=_quaternion(solid.yaw), material=name, contype=0
            )
            geom.conaffinity = 0
            if isinstance(solid.shape, Path):
                mesh = self._spec.add_mesh(name=name, file=str(solid.shape), scale=solid.size)
                mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL  # Parts may be flat.
                geom.type, geom.meshname = mujoco.mjtGeom.mjGEOM_MESH, name
                self._add_material(name, solid.texture, mujoco.mjtTexture.mjTEXTURE_2D)
            else:
                geom.type = getattr(mujoco.mjtGeom, f"mjGEOM_{solid.shape.upper()}")
                geom.size = solid.size[[0, 2, 1]] if solid.shape == "cylinder" else solid.size
                faces = np.tile(solid.texture, (6, 1, 1))
                self._add_material(name, faces, mujoco.mjtTexture.mjTEXTURE_CUBE)

    def _add_material(self, name: str, pixels: Array, kind: Any) -> None:
        height, width = pixels.shape[:2]
        texture = self._spec.add_texture(
            name=name, type=kind, width=width, height=height, nchannel=3
        )
        texture.data = pixels.tobytes()
        material = self._spec.add_material(name=name, specular=0)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name


def _quaternion(yaw: float) -> tuple[float, ...]:
    return np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)
