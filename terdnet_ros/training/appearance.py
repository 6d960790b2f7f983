"""Differences between visits that are not change: light, weather and the camera.

Images here are float32 RGB from 0 to 1. `severity` runs from 0 (the same minute) to 1.
"""

import cv2
import numpy as np
from numpy.random import Generator

from terdnet_ros.frames import Array
from terdnet_ros.training.fields import (
    displace,
    log_uniform,
    pixel_grid,
    polygon,
    ragged_noise,
    smooth_noise,
)


def weather(rng: Generator, image: Array, severity: float) -> Array:
    """Acts on the background only: wind, season, clouds and snow."""
    shape = image.shape[:2]
    red, green, blue = cv2.split(cv2.GaussianBlur(image, (0, 0), 2))
    foliage = np.clip((green - np.maximum(0.95 * red, blue) - 0.01) * 25, 0, 1)[..., None]
    height = np.linspace(0, 1, shape[0], dtype=np.float32)[:, None]
    if rng.random() < 0.3:
        cell = rng.uniform(4, 12)
        ripples = np.dstack([smooth_noise(rng, shape, cell) for _ in range(2)])
        patch = np.clip(smooth_noise(rng, shape, 150), 0, 1)[..., None]
        image = displace(image, ripples * np.maximum(foliage, 0.5 * patch) * rng.uniform(1, 3))
    if rng.random() < 0.5 * severity:
        tint = rng.uniform((0.9, 0.8, 0.5), (1.5, 1.1, 1.2))
        image = _blend(image, _grey(image) * tint + rng.uniform(0, 0.3), foliage)
    if rng.random() < 0.6 * severity:
        sky = np.clip((blue - 0.55) * 8, 0, 1) * (blue >= red) * np.clip(2 - 4 * height, 0, 1)
        clouds = np.clip(ragged_noise(rng, shape, 70) * 0.4 + rng.random(), 0, 1)[..., None]
        colour = _blend(np.array([0.35, 0.55, 0.9]), np.full(3, rng.uniform(0.6, 1)), clouds)
        image = _blend(image, colour, sky[..., None])
    if rng.random() < 0.2 * severity:
        ground = (height - rng.uniform(0.4, 0.8)) * 8 + ragged_noise(rng, shape, 30) * 0.6
        snow = np.clip(ground, 0, rng.uniform(0.6, 0.95))[..., None]
        image = _blend(image, 0.3 * _grey(image) + rng.uniform(0.55, 0.75), snow)
    return image


def light(rng: Generator, image: Array, severity: float) -> Array:
    shape = image.shape[:2]
    gain = np.exp(severity * (rng.normal(0, 0.3) + 0.25 * smooth_noise(rng, shape, 160)))
    image = image * gain[..., None] * np.exp(rng.normal(0, 0.1 * severity, 3)).astype(np.float32)
    if rng.random() < 0.55 * severity:
        blotches = (ragged_noise(rng, shape, log_uniform(rng, 25, 200)) > 0.3).astype(np.float32)
        outline = blotches if rng.random() < 0.6 else np.roll(polygon(rng, shape), 120, axis=1)
        shade = cv2.GaussianBlur(outline, (0, 0), log_uniform(rng, 0.8, 8))[..., None]
        image = _blend(image, image * rng.uniform(0.35, 0.75) * np.array([0.9, 1, 1.1]), shade)
    if rng.random() < 0.25 * severity:
        offsets = pixel_grid(shape) - rng.random(2) * shape[::-1]
        spot = np.exp(-np.square(offsets / log_uniform(rng, 15, 130)).sum(axis=2))[..., None]
        is_glare = rng.random() < 0.5
        image = image + spot * rng.uniform(0.2, 0.7) if is_glare else image * (0.35 + spot)
    if rng.random() < 0.15 * severity:
        image = _blend(image, np.full(3, rng.uniform(0.3, 0.9)), np.array(rng.uniform(0.2, 0.55)))
    saturation = 0 if rng.random() < 0.06 * severity else np.exp(rng.normal(0, 0.3 * severity))
    image = _blend(_grey(image), image, np.array(saturation))
    return np.clip(image, 0, 1) ** np.float32(np.exp(rng.normal(0, 0.22 * severity)))


def photograph(rng: Generator, image: Array, severity: float, shrink: float) -> Array:
    """Blur, noise and compression by a sensor `shrink` times coarser than the image; uint8."""
    size = image.shape[1::-1]
    if rng.random() < 0.3 * severity:
        streak = np.zeros((11, 11), np.float32)
        dx, dy = (int(step) for step in rng.integers(-4, 5, 2))
        cv2.line(streak, (5 - dx, 5 - dy), (5 + dx, 5 + dy), (1,))
        image = cv2.filter2D(image, -1, streak / streak.sum())
    elif rng.random() < 0.4 * severity:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.5))
    image = cv2.resize(image, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
    noise = rng.standard_normal(image.shape, np.float32) * log_uniform(rng, 0.5, 3 + 7 * severity)
    pixels = np.clip(image * 255 + noise, 0, 255).astype(np.uint8)
    jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 98))])[1]
    return cv2.resize(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), size, interpolation=cv2.INTER_CUBIC)


def _grey(image: Array) -> Array:
    return cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY)[..., None]


def _blend(under: Array, over: Array, share: Array) -> Array:
    return (under + (over - under) * share).astype(np.float32)
