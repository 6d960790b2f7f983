"""Made-up surfaces, as square uint8 RGB images."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from terdnet_ros.frames import Array
from terdnet_ros.simulation.fields import ragged_noise


def mottled(rng: Generator, colour: ArrayLike, side: int) -> Array:
    shade = 1 + 0.04 * ragged_noise(rng, (side, side), 20)
    return np.clip(shade[..., None] * np.asarray(colour), 0, 255).astype(np.uint8)


def carton_face(rng: Generator, colour: ArrayLike) -> Array:
    """Card with tape, a label and a stencilled number."""
    face = mottled(rng, colour, 128)
    face[:, 58:70] = face[:, 58:70] * 0.8
    x, y = rng.integers(8, 70, 2).tolist()
    cv2.rectangle(face, (x, y, 44, 28), (240, 240, 235), cv2.FILLED)
    for bar in rng.integers(x + 4, x + 40, 12).tolist():
        cv2.line(face, (bar, y + 5), (bar, y + 22), (30, 30, 30))
    number = str(rng.integers(100, 999))
    cv2.putText(face, number, (70 - x, 118), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (50, 40, 35), 2)
    return face
