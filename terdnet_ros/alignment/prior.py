"""What poses, calibration and depth predict, before any pixel is matched."""

import numpy as np

from terdnet_ros.alignment.motion import Motion
from terdnet_ros.alignment.view import View
from terdnet_ros.frames import Array

_USUAL_DEPTH = 4.0  # Metres.
# A camera that moves far between frames is out of doors, where things are far too.
_DEPTHS_PER_STEP = 6


def reported_motion(keyframe_pose: Array, live_pose: Array) -> Motion:
    turn = live_pose[:3, :3].T
    return Motion(turn @ keyframe_pose[:3, :3], turn @ (keyframe_pose[:3, 3] - live_pose[:3, 3]))


def typical_nearness(motion: Motion, *views: View) -> float:
    for view in views:
        if view.nearness is not None:
            return float(np.median(view.nearness[::8, ::8]))
    return 1 / max(_USUAL_DEPTH, _DEPTHS_PER_STEP * float(np.linalg.norm(motion.epipole)))


def expected_plane(keyframe: View, live: View) -> Motion | None:
    if keyframe.pose is None or live.pose is None:
        return None
    motion = reported_motion(keyframe.pose, live.pose)
    return motion.flattened(typical_nearness(motion, keyframe, live))
