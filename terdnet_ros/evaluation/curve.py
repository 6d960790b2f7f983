"""The precision and recall of pixels, at every cut of the network's score."""

import numpy as np

from terdnet_ros.frames import Array, Change

_BINS = 100


class Curve:
    def __init__(self) -> None:
        self._counts = np.zeros((2, _BINS), np.int64)  # Unchanged pixels, and changed ones.

    def add(self, change: Change, truth: Array) -> None:
        """A pixel that was not compared scores 0. A mask without scores is its own score."""
        scores = change.mask / 255 if change.scores is None else change.scores * (change.valid > 0)
        bins = (scores * _BINS).astype(np.uint8).clip(max=_BINS - 1) + np.uint8(_BINS) * truth
        self._counts += np.bincount(bins.ravel(), minlength=2 * _BINS).reshape(2, _BINS)

    def points(self) -> list[dict[str, float]]:
        """In percent. Cuts that flag the same pixels are given once."""
        false, true = self._counts[:, ::-1].cumsum(axis=1)[:, ::-1].tolist()
        cuts = [cut for cut in range(1, _BINS) if true[0] and self._counts[:, cut].any()]
        return [
            {
                "score": cut / _BINS,
                "precision": 100 * true[cut] / (true[cut] + false[cut]),
                "recall": 100 * true[cut] / true[0],
            }
            for cut in cuts
        ]
