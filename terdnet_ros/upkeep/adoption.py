"""Making one change part of the map, and no other along with it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np

from terdnet_ros.alignment.view import View
from terdnet_ros.config import MapConfig
from terdnet_ros.detection.composite import with_stand_in
from terdnet_ros.errors import MapError
from terdnet_ros.events.store import Snapshot
from terdnet_ros.frames import Array, Frame, resized, resized_mask, size_of
from terdnet_ros.mapping.pose_index import PoseIndex
from terdnet_ros.mapping.store import KeyframeStore
from terdnet_ros.mapping.zones import Box

_RIM = 1 / 60  # Of the image's width. A mask is often a little smaller than its object.


def with_only(accepted: Sequence[Box], snapshot: Snapshot) -> Frame:
    """The frame, with the old keyframe painted over all change outside these boxes."""
    frame, size = snapshot.frame, size_of(snapshot.frame.image)
    view = View.of_frame(frame)
    in_box = resized_mask(np.any([box.seen_in(view, frame.pose) for box in accepted], axis=0), size)
    labels: Array = cv2.connectedComponents(snapshot.mask)[1]
    # A region that lies mostly in a box stays whole, with its shadow.
    stays = np.bincount(labels.ravel(), in_box.ravel()) >= 0.5 * np.bincount(labels.ravel())
    stays[0] = True
    rim = np.ones((2 * round(_RIM * size[0]) + 1,) * 2, np.uint8)
    other = (cv2.dilate((~stays[labels]).view(np.uint8), rim) > 0) & ~in_box
    image = with_stand_in(resized(snapshot.before, size), frame.image, ~other)
    depth = (
        None if frame.depth is None else frame.depth * ~resized_mask(other, size_of(frame.depth))
    )
    return replace(frame, image=image, depth=depth)


def keyframes_showing(
    box: Box, store: KeyframeStore, poses: Sequence[Array], config: MapConfig
) -> list[int]:
    """Of those close to any of the poses."""
    index = PoseIndex(*store.poses(), *config.close_limits)
    close = {
        match.keyframe_id for pose in poses for match in index.near(pose, *config.close_limits)
    }
    showing = []
    for keyframe_id in sorted(close):
        with suppress(MapError):
            keyframe = store.load(keyframe_id)
            if box.seen_in(View.of_frame(keyframe), keyframe.pose).any():
                showing.append(keyframe_id)
    return showing
