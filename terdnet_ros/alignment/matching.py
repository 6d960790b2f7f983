"""Points that two views share, from block matching or from keypoints."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from terdnet_ros.alignment.tuning import TUNING
from terdnet_ros.frames import Array, remap_image
from terdnet_ros.geometry.view import Orientations, View
from terdnet_ros.geometry.warp import Motion, RemapGrid

# A block is 3 x 3 tiles, and a tile 3 x 3 cells. Neighbouring blocks share tiles and their work.
_TILE = 3
_BLOCK = _TILE * _TILE
_FIRST = _BLOCK // 2 - 1  # The first block's centre. Blocks may overhang the border by a cell.
_PEAK = np.arange(-2, 3)  # Cells around the best place that are no rivals to it.


def search(reference: Array, other: Array, reach: int) -> tuple[Array, Array]:
    """The centres of the blocks that have one clear best place, and those places, in cells."""
    rows, columns = other.shape[:2]
    centres = np.s_[_FIRST : rows - _FIRST : _TILE, _FIRST : columns - _FIRST : _TILE]
    lengths, side = _lengths(reference)[centres], 2 * reach + 1
    # Zero beyond the border, where no block may be centred.
    weights = np.pad(1 / (_lengths(other) + TUNING.min_block_norm / 2), reach)
    scores = _products(reference, other, reach, *lengths.shape)
    scores *= sliding_window_view(weights, (side, side))[centres]

    scores, block = scores.reshape(-1, side, side), np.arange(lengths.size)
    y, x = np.divmod(scores.reshape(lengths.size, -1).argmax(axis=1), side)
    best = scores[block, y, x]
    near_y, near_x = ((peak[:, None] + _PEAK).clip(0, side - 1) for peak in (y, x))
    scores[block[:, None, None], near_y[:, :, None], near_x[:, None]] = 0
    is_clear = (scores.max(axis=(1, 2)) < TUNING.block_ratio * best) & (
        best > TUNING.min_block_cosine * lengths.ravel()
    )
    chosen = is_clear & (lengths.ravel() > TUNING.min_block_norm)
    own = _FIRST + _TILE * np.column_stack(np.divmod(block, lengths.shape[1])[::-1])
    found = own + np.column_stack([x, y]) - reach
    return own[chosen].astype(np.float32), found[chosen].astype(np.float32)


def _lengths(orientations: Array) -> Array:
    """Of the block around each cell."""
    squares = cv2.transform(np.square(orientations), np.ones((1, 4)))
    sums = cv2.boxFilter(squares, -1, (_BLOCK, _BLOCK), None, (-1, -1), False, cv2.BORDER_CONSTANT)
    return np.sqrt(sums.clip(0))


def _products(reference: Array, other: Array, reach: int, down: int, across: int) -> Array:
    """(down, across, dy, dx): each block's dot product with `other` at each shift."""
    down, across, side = down + _TILE - 1, across + _TILE - 1, 2 * reach + 1
    tiles = _tiles(reference, 0)[::_TILE, ::_TILE][:down, :across].reshape(down, across, -1)
    candidates = _tiles(other, reach).transpose(2, 3, 4, 1, 0)
    height = candidates.shape[-1]
    # A column of tiles meets all of each column in its reach: one matrix product, and no cropping.
    bands = sliding_window_view(candidates.reshape(tiles.shape[-1], -1), side * height, axis=1)
    products = tiles.swapaxes(0, 1) @ bands[:, :: _TILE * height][:, :across].swapaxes(0, 1)
    windows = sliding_window_view(products.reshape(across, down, side, height), side, axis=3)
    by_tile = windows[:, :, :, ::_TILE].diagonal(axis1=1, axis2=3).transpose(3, 0, 2, 1)
    by_row = by_tile[:-2] + by_tile[1:-1]
    by_row += by_tile[2:]
    by_block = by_row[:, :-2] + by_row[:, 1:-1]
    by_block += by_row[:, 2:]
    return by_block


def _tiles(orientations: Array, reach: int) -> Array:
    """(H, W, channel, row, column): the tile that starts at each cell, without copying it."""
    before, after = reach + 1, reach + _TILE
    padded = cv2.copyMakeBorder(orientations, before, after, before, after, cv2.BORDER_CONSTANT)
    return sliding_window_view(sliding_window_view(padded, _TILE, axis=0), _TILE, axis=1)


@dataclass(frozen=True, eq=False)
class Matches:
    """Rays (N, 3) of the two views."""

    keyframe: Array
    live: Array

    def __len__(self) -> int:
        return len(self.live)

    def __getitem__(self, chosen: Array) -> "Matches":
        return Matches(self.keyframe[chosen], self.live[chosen])

    def distances_from(self, plane: Motion, live: View) -> Array:
        """Pixels between each match and where the plane puts it."""
        if not len(self):
            return np.empty(0)
        expected, found = (live.lens.project(r) for r in (plane.carry(self.keyframe), self.live))
        return np.linalg.norm(expected - found, axis=1)


NO_MATCHES = Matches(np.empty((0, 3)), np.empty((0, 3)))


def match_blocks(
    keyframe: View, live: View, guess: RemapGrid, orientations: Orientations, reach: int
) -> Matches:
    """Find blocks of the keyframe within `reach` pixels of where the guess puts them.

    `orientations` is the live image's under that guess. Blocks of edge directions match from day to
    night and on bare walls, where keypoints do not.
    """
    own, found = search(keyframe.orientations.coarse, orientations.coarse, reach // 2)
    if len(own):
        own = 2 * own + 0.5
        found = _refined(keyframe.orientations.fine, orientations.fine, own, 2 * found + 0.5)
        inside = keyframe.lens.holds(found[None])[0]
        own, found = own[inside], remap_image(guess.coordinates, found[None])[0, inside]
    return Matches(keyframe.lens.unproject(own), live.lens.unproject(found))


def match_keypoints(keyframe: View, live: View) -> Matches:
    """SIFT needs no guess, so it finds a view that is rolled or zoomed."""
    (own, own_descriptors), (other, descriptors) = _keypoints(keyframe), _keypoints(live)
    pairs = {}
    if min(len(own), len(other)) > 1:
        neighbours = cv2.BFMatcher().knnMatch(descriptors, own_descriptors, k=2)
        # Keyed by keyframe point: many live points that pile on to one would pass for a consensus.
        pairs = {
            a.trainIdx: a.queryIdx
            for a, b in neighbours
            if a.distance < TUNING.keypoint_ratio * b.distance
        }
    return Matches(
        keyframe.lens.unproject(own[list(pairs)]), live.lens.unproject(other[list(pairs.values())])
    )


def _refined(reference: Array, other: Array, own: Array, found: Array) -> Array:
    """To a fraction of a pixel, by Lucas and Kanade's method."""
    first, second = (cv2.convertScaleAbs(t, alpha=127, beta=128) for t in (reference, other))
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 5, 0.03)
    return cv2.calcOpticalFlowPyrLK(
        first, second, own, found, None, None, (11, 11), 0, criteria, cv2.OPTFLOW_USE_INITIAL_FLOW
    )[0]


def _keypoints(view: View) -> tuple[Array, Array]:
    grey = cv2.createCLAHE(2.0, (4, 4)).apply(view.grey)
    sift = cv2.SIFT.create(TUNING.keypoints, contrastThreshold=0.02)
    keypoints, descriptors = sift.detectAndCompute(grey, None)
    if descriptors is None:
        descriptors = np.empty((0, 128), np.float32)
    root_sift = np.sqrt(descriptors / np.maximum(descriptors.sum(axis=1, keepdims=True), 1))
    points = np.array([keypoint.pt for keypoint in keypoints], np.float32).reshape(-1, 2)
    return (points - 0.5) / 2, root_sift
