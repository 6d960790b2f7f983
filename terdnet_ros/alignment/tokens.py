"""A second, independent alignment, from the encoder's tokens.

Tokens tell what a patch shows, so they follow a near object that gradients have lost.
"""

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from terdnet_ros.alignment.tuning import TUNING
from terdnet_ros.frames import Array, image_size, remap_image
from terdnet_ros.geometry.camera import pixel_grid
from terdnet_ros.geometry.warp import RemapGrid


def follow_tokens(
    to_keyframe: RemapGrid, keyframe: Array, warped: Array, parallax: float
) -> RemapGrid:
    """The warp, bent smoothly to the tokens (rows, columns, channels) that still lie apart.

    They may lie only as far off as the `parallax` of the rest of the image makes likely. So what
    has moved before a still camera is not warped away.
    """
    step = -(-max(keyframe.shape[:2]) // TUNING.max_tokens_across)
    keyframe, warped = _pooled(keyframe, step), _pooled(warped, step)
    token_px = np.divide(to_keyframe.size, image_size(keyframe), dtype=np.float32)
    reach = TUNING.token_reach_per_parallax * parallax / token_px.mean()
    if reach < 1:
        return to_keyframe
    flow = _flow(keyframe, warped, min(reach, max(keyframe.shape[:2]) / 4))
    flow = cv2.resize(flow * token_px, to_keyframe.size, interpolation=cv2.INTER_CUBIC)
    coordinates = to_keyframe.coordinates + remap_image(flow, to_keyframe.coordinates)
    inside = cv2.inRange(coordinates, np.full(2, -0.5), np.subtract(to_keyframe.size, 0.5)) > 0
    return RemapGrid(coordinates, to_keyframe.visible & inside, to_keyframe.size)


def _flow(keyframe: Array, warped: Array, reach: float) -> Array:
    """(rows, columns, 2), in tokens: a robust local mean of the mutual matches' offsets."""
    shape, grid = keyframe.shape[:2], pixel_grid(image_size(keyframe)).reshape(-1, 2)
    own, other = (tokens.reshape(len(grid), -1) for tokens in (warped, keyframe))
    own, other = (t / np.linalg.norm(t, axis=1, keepdims=True).clip(1e-6) for t in (own, other))
    squares = cdist(grid, grid, "sqeuclidean").astype(np.float32)
    merits = own @ other.T - np.float32(TUNING.token_cost_at_reach / reach**2) * squares
    best, peak = merits.argmax(axis=1), merits.max(axis=1)
    is_mutual = merits.argmax(axis=0)[best] == np.arange(len(best))
    # The best match's neighbours place it to a fraction of a token.
    around = np.exp(TUNING.token_sharpness * (merits - peak[:, None])) * (squares[best] <= 2)
    offsets = (around @ grid / around.sum(axis=1, keepdims=True) - grid).reshape(*shape, 2)
    weights = trust = (is_mutual * peak.clip(0) ** 2).reshape(*shape, 1)
    for _ in range(TUNING.token_rounds):
        weighted = np.dstack([weights * offsets, weights]).astype(np.float32)
        sums = cv2.GaussianBlur(
            weighted, (0, 0), TUNING.token_sigma, borderType=cv2.BORDER_CONSTANT
        )
        flow: Array = sums[..., :2] / (sums[..., 2:] + 1e-3)
        weights = trust / (1 + 2 * np.square(offsets - flow).sum(axis=2, keepdims=True))
    return flow


def _pooled(tokens: Array, step: int) -> Array:
    rows, columns = (max(side // step, 1) for side in tokens.shape[:2])
    down, across = (min(step, side) for side in tokens.shape[:2])
    blocks = tokens[: rows * down, : columns * across].reshape(rows, down, columns, across, -1)
    return blocks.mean(axis=(1, 3), dtype=np.float32)
