"""Searching one texture for the blocks of another, all blocks at once."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from terdnet_ros.frames import Array

# A block is 3 x 3 tiles, and a tile 3 x 3 cells. Neighbouring blocks share tiles and their work.
_TILE = 3
_BLOCK = _TILE * _TILE
_FIRST = _BLOCK // 2 - 1  # The first block's centre. Blocks may overhang the border by a cell.
_MIN_LENGTH = 0.9  # Of a block as a vector; a shorter one is bare.
_MIN_COSINE = 0.35
_RATIO = 0.92
_PEAK = np.arange(-2, 3)  # Cells around the best place that are no rivals to it.


def search(reference: Array, other: Array, reach: int) -> tuple[Array, Array]:
    """The centres of the blocks that have one clear best place, and those places, in cells."""
    rows, columns = other.shape[:2]
    centres = np.s_[_FIRST : rows - _FIRST : _TILE, _FIRST : columns - _FIRST : _TILE]
    lengths, side = _lengths(reference)[centres], 2 * reach + 1
    # Zero beyond the border, where no block may be centred.
    weights = np.pad(1 / (_lengths(other) + _MIN_LENGTH / 2), reach)
    scores = _products(reference, other, reach, *lengths.shape)
    scores *= sliding_window_view(weights, (side, side))[centres]

    scores, block = scores.reshape(-1, side, side), np.arange(lengths.size)
    y, x = np.divmod(scores.reshape(lengths.size, -1).argmax(axis=1), side)
    best = scores[block, y, x]
    near_y, near_x = ((peak[:, None] + _PEAK).clip(0, side - 1) for peak in (y, x))
    scores[block[:, None, None], near_y[:, :, None], near_x[:, None]] = 0
    is_clear = (scores.max(axis=(1, 2)) < _RATIO * best) & (best > _MIN_COSINE * lengths.ravel())
    chosen = is_clear & (lengths.ravel() > _MIN_LENGTH)
    own = _FIRST + _TILE * np.column_stack(np.divmod(block, lengths.shape[1])[::-1])
    found = own + np.column_stack([x, y]) - reach
    return own[chosen].astype(np.float32), found[chosen].astype(np.float32)


def _lengths(texture: Array) -> Array:
    """Of the block around each cell."""
    squares = cv2.transform(np.square(texture), np.ones((1, 4)))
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


def _tiles(texture: Array, reach: int) -> Array:
    """(H, W, channel, row, column): the tile that starts at each cell, without copying it."""
    before, after = reach + 1, reach + _TILE
    padded = cv2.copyMakeBorder(texture, before, after, before, after, cv2.BORDER_CONSTANT)
    return sliding_window_view(sliding_window_view(padded, _TILE, axis=0), _TILE, axis=1)
