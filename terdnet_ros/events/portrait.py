"""Describing a change for people: its kind, its place and its pictures."""

from collections.abc import Callable

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from terdnet_ros.events.evidence import Evidence
from terdnet_ros.events.kind import colour_of, kind_of
from terdnet_ros.events.look import Sighting
from terdnet_ros.events.track import Shape, Track, vector
from terdnet_ros.frames import Array, Event, Region, State, resized, size_of
from terdnet_ros.mapping.columns import jpeg

_CONTEXT = 2.2  # A crop's side, in sides of the region.
_SMALLEST_CROP, _LARGEST_CROP = 160, 480  # Pixels.
_VOTERS = 8


def portray(evidence: Evidence, shape: Shape, keyframe_image: Callable[[int], Array]) -> Track:
    """Its event has no id yet."""
    sightings = evidence.sightings
    ranked = sorted(sightings, key=lambda s: (s.is_whole, s.look.areas[s.label]), reverse=True)
    look, region = ranked[0].look, _region_of(ranked[0])
    frame, keyframe = look.frame, keyframe_image(look.keyframe_id)
    lookup = look.pair.warp.to_keyframe.resized(size_of(frame.image), size_of(keyframe))
    event = Event(
        id=0,
        state=State.OPEN,
        kind=kind_of(ranked[:_VOTERS]),
        confidence=round(
            region.confidence * len(sightings) / (len(sightings) + len(evidence.refuted) + 1), 3
        ),
        first_seen=sightings[0].look.frame.stamp,
        confirmed=sightings[-1].look.frame.stamp,
        last_seen=sightings[-1].look.frame.stamp,
        cleared=None,
        position=shape.centre,
        size=shape.size,
        located=evidence.located,
        stamp=frame.stamp,
        keyframe_id=look.keyframe_id,
        camera_position=vector(look.position),
        camera_orientation=tuple(
            Rotation.from_matrix(frame.pose[:3, :3]).as_quat().round(6).tolist()
        ),
        region=region,
        before=_crop(lookup.fetch(keyframe), region),
        after=_crop(frame.image, region),
    )
    colour, unseen = colour_of(ranked[0], event.kind), np.empty((0, 3))
    track = Track(event, shape.points, shape.gone, unseen, evidence.worth, colour)
    return track.seen_from([sighting.look.position for sighting in sightings])


def _region_of(sighting: Sighting) -> Region:
    look = sighting.look
    inside = cv2.resize(np.uint8(255) * sighting.inside, size_of(look.frame.image)) > 127
    confidence = float(look.scores[sighting.inside].mean())
    x, y, width, height = cv2.boundingRect(inside.view(np.uint8))
    return Region(x, y, width, height, int(inside.sum()), round(confidence, 3))


def _crop(image: Array, region: Region) -> bytes:
    limits = np.array(size_of(image))
    sides = np.minimum(
        max(round(_CONTEXT * max(region.width, region.height)), _SMALLEST_CROP), limits
    )
    centre = np.array([region.x + region.width // 2, region.y + region.height // 2])
    x, y = (centre - sides // 2).clip(0, limits - sides)
    width, height = np.ceil(sides * min(_LARGEST_CROP / sides.max(), 1)).astype(int).tolist()
    return jpeg(resized(image[y : y + sides[1], x : x + sides[0]], (width, height)), quality=85)
