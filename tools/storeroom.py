"""A storeroom rendered with MuJoCo, in two states. Its shapes and textures are all made here."""

from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from terdnet_ros.frames import Array, Camera
from textures import carton_face, mottled

_HALF_ROOM = 4.6
_BOX, _CYLINDER = mujoco.mjtGeom.mjGEOM_BOX, mujoco.mjtGeom.mjGEOM_CYLINDER
_ALWAYS, _FIRST_LAP, _SECOND_LAP = range(3)  # MuJoCo's geom groups.
_CARTONS = [(190, 150, 100), (170, 125, 80), (205, 175, 130), (215, 215, 205), (80, 120, 170)]


class Storeroom:
    def __init__(self, seed: int, camera: Camera) -> None:
        self._rng = np.random.default_rng(seed)
        self._spec = mujoco.MjSpec()
        self._spec.visual.global_.offwidth = camera.width
        self._spec.visual.global_.offheight = camera.height
        self._spec.visual.quality.shadowsize = 2048
        fovy = np.degrees(2 * np.arctan(camera.height / 2 / camera.K[1, 1]))
        self._spec.worldbody.add_camera(fovy=fovy)
        self._spec.worldbody.add_light(pos=(0, 0, 9), cutoff=50, exponent=0, specular=(0, 0, 0))
        for side in range(4):
            self._add_side(Rotation.from_euler("z", 90 * side, degrees=True))
        self._add(_BOX, (0, 0, -0.05), (_HALF_ROOM, _HALF_ROOM, 0.05), self._plain((135, 135, 130)))
        self._add_loose_things()
        self._model = self._spec.compile()
        self._data = mujoco.MjData(self._model)
        self._renderer = mujoco.Renderer(self._model, camera.height, camera.width)

    def render(self, pose: Array, lap: int) -> tuple[Array, Array, Array]:
        """RGB, depth in metres, and the mask of what differs from the first lap (lap 0)."""
        model = self._model
        model.cam_pos[0] = pose[:3, 3]
        # MuJoCo's camera looks along -z with y up.
        turn = Rotation.from_matrix(pose[:3, :3] @ np.diag([1, -1, -1]))
        model.cam_quat[0] = turn.as_quat(scalar_first=True)
        model.light_pos[0] = ((1.5, -1.0, 9), (-1.5, 1.2, 9))[lap]
        model.light_dir[0] = -model.light_pos[0] / np.linalg.norm(model.light_pos[0])
        model.light_diffuse[0] = ((0.55, 0.55, 0.55), (0.5, 0.42, 0.3))[lap]
        model.vis.headlight.ambient = ((0.42, 0.42, 0.44), (0.33, 0.3, 0.27))[lap]
        model.vis.headlight.diffuse, model.vis.headlight.specular = (0.3, 0.3, 0.3), (0, 0, 0)
        mujoco.mj_forward(model, self._data)

        group = (_FIRST_LAP, _SECOND_LAP)[lap]
        self._renderer.disable_depth_rendering()
        image = self._draw(group)
        self._renderer.enable_depth_rendering()
        depth = self._draw(group)
        changed = np.abs(depth - self._draw(_FIRST_LAP)) > 1e-3
        return image, depth, changed.astype(np.uint8) * 255

    def close(self) -> None:
        self._renderer.close()

    def _draw(self, group: int) -> Array:
        options = mujoco.MjvOption()
        options.geomgroup[:] = np.isin(range(len(options.geomgroup)), (_ALWAYS, group))
        self._renderer.update_scene(self._data, 0, options)
        return self._renderer.render()

    def _add_side(self, turn: Rotation) -> None:
        """A wall with two racks of cartons."""

        def box(centre: tuple[float, ...], size: tuple[float, ...], material: str) -> None:
            self._add(_BOX, turn.apply(centre), size, material, turn=turn)

        rng, rack = self._rng, _HALF_ROOM - 0.45
        posts, beams = self._plain((40, 70, 140)), self._plain((215, 110, 30))
        box((_HALF_ROOM, 0, 2), (0.05, _HALF_ROOM, 2), self._plain((205, 205, 195)))
        box((_HALF_ROOM - 0.06, 0, 1), (0.02, 0.45, 1), self._carton(rng.integers(60, 160, 3)))
        box((rack - 0.6, 0, 0), (0.04, rack - 0.6, 0.002), self._plain((220, 190, 40)))
        for middle in (-2.15, 2.15):
            for along in (middle - 1.3, middle, middle + 1.3):
                box((rack - 0.35, along, 1.2), (0.03, 0.03, 1.2), posts)
            for level in (0.15, 0.9, 1.65):
                box((rack, middle, level), (0.35, 1.3, 0.035), beams)
                for along in middle + np.array([-0.95, -0.35, 0.35, 0.95]):
                    if rng.random() < 0.8:
                        size = rng.uniform((0.2, 0.16, 0.12), (0.3, 0.27, 0.3))
                        material = self._carton(_CARTONS[rng.integers(len(_CARTONS))])
                        box((rack, along, level + 0.035 + size[2]), tuple(size), material)

    def _add_loose_things(self) -> None:
        groups = [_SECOND_LAP, _ALWAYS, _FIRST_LAP] * 3
        for index, group in enumerate(groups):
            bearing = 2 * np.pi * index / len(groups) + 0.3
            x, y = self._rng.uniform(2.7, 3.1) * np.array([np.cos(bearing), np.sin(bearing)])
            size = self._rng.uniform((0.22, 0.22, 0.25), (0.34, 0.34, 0.48))
            if index % 2:
                kind, colour = _CYLINDER, self._rng.permutation([40, 90, 190])
                extent = (size[0], size[2], 0)
            else:
                kind, colour = _BOX, np.array(_CARTONS[index % 3])
                extent = tuple(size)
            turn = Rotation.from_euler("z", self._rng.uniform(0, np.pi))
            self._add(kind, (x, y, size[2]), extent, self._carton(colour), turn, group)

    def _add(
        self,
        kind: Any,
        centre: Any,
        size: tuple[float, ...],
        material: str,
        turn: Rotation | None = None,
        group: int = _ALWAYS,
    ) -> None:
        quat = (turn or Rotation.identity()).as_quat(scalar_first=True)
        self._spec.worldbody.add_geom(
            type=kind, pos=centre, size=size, quat=quat, material=material, group=group, contype=0
        )

    def _plain(self, colour: Any) -> str:
        return self._material(mottled(self._rng, colour, 512))

    def _carton(self, colour: Any) -> str:
        return self._material(carton_face(self._rng, colour))

    def _material(self, pixels: Array) -> str:
        name = str(len(self._spec.materials))
        side = len(pixels)
        texture = self._spec.add_texture(
            name=name,
            type=mujoco.mjtTexture.mjTEXTURE_CUBE,
            width=side,
            height=6 * side,
            nchannel=3,
        )
        texture.data = np.tile(pixels, (6, 1, 1)).tobytes()
        material = self._spec.add_material(name=name, specular=0)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
        return name
