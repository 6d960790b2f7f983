"""A wall with cards before it, seen by a camera that slides along, and a stand-in network.

Tracking does not depend on how masks are made, and TERDNet would take minutes over these frames.
"""

from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from samples import at
from terdnet_ros.config import Config
from terdnet_ros.detection.detector import Detector
from terdnet_ros.frames import Camera, Frame, resized
from terdnet_ros.geometry.poses import pose_matrix
from terdnet_ros.inputs.writing import RouteBag
from terdnet_ros.models.spec import ModelSpec
from terdnet_ros.patrol import Patrol
from terdnet_ros.runtime.engine import Engine

SIZE, FOCAL, WALL = (320, 240), 260.0, 4.0
LENS = Camera(*SIZE, np.array([[FOCAL, 0, 159.5], [0, FOCAL, 119.5], [0, 0, 1]]))
# The camera stands 1 m above the floor and looks along the map's y axis.
UPRIGHT = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 1], [0, 0, 0, 1]])
STEP, PERIOD, FRAMES = 0.16, 0.5, 10
_PIXELS_A_METRE = 60


@dataclass(frozen=True)
class Card:
    x: float = 0.7
    y: float = 2.5
    z: float = 0.7
    side: float = 0.5
    colour: tuple = (250, 30, 30)
    height: float = 0  # Its side, unless given.

    @property
    def centre(self):
        return self.x, self.y, self.z


BOX, OTHER = Card(), Card(0.9, z=1.6, side=0.4, colour=(20, 20, 250))

PERSON = Card(0.2, 3.0, 0.85, 0.45, (30, 230, 30), height=1.7)


@cache
def _wallpaper():
    blots = np.random.default_rng(0).integers(95, 165, (36, 120, 1), np.uint8).repeat(3, axis=2)
    return cv2.GaussianBlur(blots.repeat(10, axis=0).repeat(10, axis=1), (0, 0), 1)


def shot(x, seconds, cards=(), depth=True, **doubts):
    across, up = np.meshgrid(np.arange(SIZE[0]) - 159.5, 119.5 - np.arange(SIZE[1]))

    def hits(distance):
        return x + across * distance / FOCAL, 1 + up * distance / FOCAL

    u, v = (
        np.float32(_PIXELS_A_METRE * (c + shift))
        for c, shift in zip(hits(WALL), (5, 2), strict=True)
    )
    image = cv2.remap(_wallpaper(), u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    metres = np.full(image.shape[:2], WALL, np.float32)
    for card in sorted(cards, key=lambda card: -card.y):
        u, v = hits(card.y)
        inside = (abs(u - card.x) < card.side / 2) & (
            abs(v - card.z) < (card.height or card.side) / 2
        )
        image[inside], metres[inside] = card.colour, card.y
    pose = UPRIGHT.copy()
    pose[0, 3] = x
    return Frame(at(seconds), image, pose, LENS, metres if depth else None, **doubts)


def lap(number, cards=(), **options):
    """`cards` may be a function of the frame's index."""
    cards_at = cards if callable(cards) else lambda _: cards
    return [
        shot(STEP * i, 100 * number + PERIOD * i, cards_at(i), **options) for i in range(FRAMES)
    ]


def parked(number, cards=(), x=0.64, **options):
    return [shot(x, 100 * number + PERIOD * i, cards, **options) for i in range(FRAMES)]


def truth_of(frame):
    return np.uint8(255) * (np.ptp(frame.image, axis=2) > 100)


def write_bag(path, frames):
    with RouteBag(path) as bag:
        for frame in frames:
            bag.add(frame, truth_of(frame))
    return path


class ColourEngine(Engine):
    """The wall is grey and the cards are not."""

    spec, stride, description, identity = ModelSpec(), 16, "cpu", "colours"

    def shrink(self, image):
        return resized(image, (160, 120))

    def encode(self, image, *, keyframe=False):
        return [image[None], image - image.mean(axis=2, keepdims=True)]

    def people(self, encoded):
        """They are green."""
        return (encoded[1][..., 1] > 100).astype(np.float32)

    def glance(self, image):
        return resized(image, (10, 10)).astype(np.float32)

    def warm_up(self, image):
        """It has nothing to compile."""

    def decode(self, t0, t1):
        differs = (np.abs(t0[1] - t1[1]).max(axis=2) > 70).astype(np.float32)
        # Like a network, it forgives an edge that is a pixel or two off.
        return cv2.morphologyEx(differs, cv2.MORPH_OPEN, np.ones((3, 3)))


def patrol(mode="detect", **settings):
    config = Config(mode=mode, **settings)
    return Patrol(config, Detector(config, ColourEngine()))


def drive(frames, mode="detect", **settings):
    with patrol(mode, **settings) as route:
        return [route.process(frame) for frame in frames]


def raised(results):
    return [event for result in results for event in result.raised]


def moved(frames, x=0.0, y=0.0, degrees=0.0):
    """As if the map frame had."""
    move = pose_matrix(np.array([x, y, 0]), Rotation.from_euler("z", degrees, degrees=True))
    return [replace(frame, pose=move @ frame.pose) for frame in frames]


def cleared(results):
    return [event for result in results for event in result.cleared]


def stored(*states):
    with patrol() as route:
        return route.events.events(*states)


def dimmed(frames):
    return [replace(frame, image=frame.image // 3) for frame in frames]
