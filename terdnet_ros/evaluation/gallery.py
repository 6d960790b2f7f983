"""A page with the pairs that a model gets most wrong."""

from bisect import insort
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from terdnet_ros.evaluation.metrics import Scores, score
from terdnet_ros.evaluation.pages import write_page
from terdnet_ros.evaluation.pairs import Outcome
from terdnet_ros.frames import Array, resized, size_of
from terdnet_ros.mapping.columns import jpeg

_LONGEST_SIDE = 640
# They stay apart for readers who confuse red and green.
_TINTS = {"found": (0, 200, 140), "false alarm": (255, 90, 0), "missed": (60, 110, 255)}
_UNCHANGED_FLOOR = 0.01  # Of the image. It ranks unchanged pairs by the area flagged.


class _Entry(NamedTuple):
    merit: float
    name: str
    scores: Scores
    pictures: dict[str, bytes]


class Gallery:
    """Holds only the worst few of each set, however many it is offered."""

    def __init__(self, worst: int) -> None:
        self._worst = worst
        self._sets: dict[str, list[_Entry]] = defaultdict(list)

    def offer(self, set_name: str, outcome: Outcome) -> None:
        counts, entries = outcome.counts, self._sets[set_name]
        right = 2 * counts.hits + _UNCHANGED_FLOOR * counts.total + 1
        merit = right / (right + counts.false_alarms + counts.misses) if counts.compared else 0
        if len(entries) < self._worst or merit < entries[-1].merit:
            images = {"before": outcome.t0, "after": outcome.t1, "errors": _errors(outcome)}
            pictures = {label: _as_jpeg(image) for label, image in images.items()}
            insort(entries, _Entry(merit, outcome.name, score([counts]), pictures))
            del entries[self._worst :]

    def write(self, path: Path, model: str) -> None:
        write_page(path, "gallery.html", model=model, sets=self._sets, tints=_TINTS)


def _errors(outcome: Outcome) -> Array:
    image, flagged, truth = outcome.t1.copy(), outcome.change.mask > 0, outcome.truth
    scored = np.ones_like(truth) if outcome.ignore is None else ~outcome.ignore
    image[(outcome.change.valid == 0) | ~scored] //= 3
    kinds = (flagged & truth, flagged & ~truth, ~flagged & truth)
    for kind, tint in zip(kinds, _TINTS.values(), strict=True):
        image[kind & scored] = 0.4 * image[kind & scored] + 0.6 * np.array(tint)
    return image


def _as_jpeg(image: Array) -> bytes:
    scale = min(_LONGEST_SIDE / max(size_of(image)), 1)
    width, height = (max(round(side * scale), 1) for side in size_of(image))
    return jpeg(resized(image, (width, height)), quality=85)
