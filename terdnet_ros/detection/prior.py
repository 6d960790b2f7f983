"""What poses, calibration and depth predict about the alignment, before any pixel is matched."""

import cv2
import numpy as np

from terdnet_ros.frames import Array, Frame, size_of

_GRID = 16
_MIN_POINTS = 32


def predicted_homography(keyframe: Frame, live: Frame) -> Array | None:
    """From live pixels to keyframe pixels, or None without calibration.

    With depth it is the best fit to the scene's own points; without, the scene is taken as far.
    """
    if keyframe.camera is None or live.camera is None:
        return None
    size = size_of(live.image)
    project = keyframe.camera.K_at(size_of(keyframe.image))
    unproject = np.linalg.inv(live.camera.K_at(size))
    motion = np.linalg.solve(keyframe.pose, live.pose)
    at_infinity: Array = project @ motion[:3, :3] @ unproject
    if live.depth is None:
        return at_infinity
    shares = (np.indices((_GRID, _GRID)).reshape(2, -1).T + 0.5) / _GRID
    x, y = (shares * size_of(live.depth)).astype(int).T
    pixels, depth = shares * size, live.depth[y, x]
    rays = np.column_stack([pixels, np.ones(len(pixels))]) @ at_infinity.T
    seen = rays * depth[:, None] + project @ motion[:3, 3]
    usable = (depth > 0) & (seen[:, 2] > 0.1)
    if np.count_nonzero(usable) < _MIN_POINTS:
        return at_infinity
    fitted, _ = cv2.findHomography(pixels[usable], seen[usable, :2] / seen[usable, 2:])
    return at_infinity if fitted is None else fitted
