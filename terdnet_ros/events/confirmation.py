"""When the evidence for a change is enough for an event."""

from collections.abc import Sequence

import numpy as np

from terdnet_ros.events.evidence import Evidence
from terdnet_ros.frames import NANOSECONDS, Array, Located

_FEWEST_LOOKS = 3
_SUPPORT_FOR_A_REFUTAL = 3
_EARLIER_REFUTALS = 2
_TRIANGULATING_IOU = 0.65
_STILL, _CLEARANCE = 0.15, 0.4  # Metres.
_SHORTEST_PERSON, _TALLEST_PERSON = 1.2, 2.3
_TALL, _TALL_LOOKS = 1.3, 5
_SLENDER = 0.5  # Mean width over height.
_AFLOAT = 0.25  # Of the camera's height.
# Between neighbouring keyframes, a passer-by of the mapping lap has hardly moved.
KEYFRAMES_APART = 2


def lasts(stamps: Sequence[int], seconds: float, looks: int = _FEWEST_LOOKS) -> bool:
    return len(stamps) >= looks and stamps[-1] - stamps[0] >= seconds * NANOSECONDS


def is_convincing(evidence: Evidence, seconds: float) -> bool:
    stamps = [sighting.look.frame.stamp for sighting in evidence.sightings]
    # What is tall enough to be a person must stay twice as long, and alone all that time.
    if evidence.extent[1] > _TALL and not lasts(stamps, 2 * seconds, _TALL_LOOKS):
        return False
    if not (lasts(stamps, seconds / 2) and lasts(evidence.stamps, seconds)):
        return False
    # It may have been too far off to notice, or not yet there, so earlier refutals count less.
    since = sum(stamp > stamps[0] for stamp in evidence.refuted)
    refutals = since + min(len(evidence.refuted) - since, _EARLIER_REFUTALS)
    if len(stamps) < _SUPPORT_FOR_A_REFUTAL * refutals:
        return False
    path = np.array([sighting.look.position for sighting in evidence.sightings])
    lately = max((i for i in range(len(stamps)) if lasts(stamps[i:], seconds)), default=0)
    if evidence.located is Located.DEPTH or np.linalg.norm(np.ptp(path[lately:], axis=0)) < _STILL:
        return True
    fits = evidence.weight >= _TRIANGULATING_IOU * (len(stamps) - 1)
    return evidence.located is Located.TRIANGULATED and fits and not _may_be_walking(evidence, path)


def rests_on_one_moment(evidence: Evidence) -> bool:
    """Whether a passer-by of the mapping lap could explain it."""
    return bool(np.ptp([s.look.keyframe_id for s in evidence.sightings]) < KEYFRAMES_APART)


def _may_be_walking(evidence: Evidence, path: Array) -> bool:
    """What moves steadily against a moving camera triangulates as well as what stands still.

    It comes out too small and too near: afloat, and close to the camera's line of travel.
    """
    travel, towards = path[-1] - path[0], evidence.points.mean(axis=0) - path[-1]
    is_in_the_way = np.linalg.norm(np.cross(towards, travel)) < _CLEARANCE * np.linalg.norm(travel)
    return bool(is_in_the_way) or _is_a_shrunken_person(evidence)


def _is_a_shrunken_person(evidence: Evidence) -> bool:
    """Whether it has a person's shape and size once it is moved back to stand on z = 0."""
    patch = evidence.sightings[-1]
    camera, foot = patch.look.position[2], evidence.points[:, 2].min()
    if not _AFLOAT * camera < foot < camera:
        return False
    height = np.ptp(evidence.points[:, 2]) * camera / (camera - foot)
    is_slender = patch.inside.sum() < _SLENDER * patch.inside.any(axis=1).sum() ** 2
    return bool(is_slender and _SHORTEST_PERSON < height < _TALLEST_PERSON)
