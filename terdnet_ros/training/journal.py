"""What a run leaves to be looked at: TensorBoard logs and sample pictures."""

import logging
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from torch import Tensor

from terdnet_ros.evaluation.metrics import Counts, score
from terdnet_ros.frames import Array, resized
from terdnet_ros.image_files import write_image
from terdnet_ros.training.dataset import Batch
from terdnet_ros.training.places import IGNORE

_LOG = logging.getLogger(__name__)
_ROWS, _PANEL_WIDTH = 6, 256


class Journal:
    def __init__(self, work: Path, first_step: int) -> None:
        """What a killed run logged after `first_step` is hidden."""
        self._work = work
        self._board: Any = None
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(work / "logs", purge_step=first_step + 1, flush_secs=10)
        else:
            _LOG.info("There are no TensorBoard logs without the extra `train`.")

    def close(self) -> None:
        if self._board:
            self._board.close()

    def note(self, step: int, name: str, value: float) -> None:
        if self._board:
            self._board.add_scalar(name, value, step)

    def validate(self, step: int, scored: Iterable[tuple[Batch, Tensor]], level: float) -> float:
        """Gives the pooled F1, in percent, of the scores above `level`."""
        counts, rows = [], list[Array]()
        for batch, scores in scored:
            parts = (part.cpu().numpy() for part in (*batch.images, batch.labels, scores))
            for t0, t1, label, own in zip(*parts, strict=True):
                counts.append(Counts.of(own > level, own > level, label == 1, label == IGNORE))
                rows += [_row(t0, t1, label, own)] if len(rows) < _ROWS else []
        f1, picture = score(counts).pooled_f1 or 0.0, np.vstack(rows)
        write_image(self._work / "samples" / f"{step:07}.jpg", picture)
        _LOG.info("Step %d: pooled F1 %.1f on the validation split", step, f1)
        self.note(step, "validation/pooled_f1", f1)
        if self._board:
            self._board.add_image("t0, t1, truth, score", picture, step, dataformats="HWC")
        return f1


def _row(t0: Array, t1: Array, label: Array, scores: Array) -> Array:
    planes = (np.where(label == IGNORE, 0.5, label), scores)
    grey = [cv2.cvtColor((255 * plane).astype(np.uint8), cv2.COLOR_GRAY2RGB) for plane in planes]
    size = _PANEL_WIDTH, _PANEL_WIDTH * label.shape[0] // label.shape[1]
    return np.hstack([resized(panel, size) for panel in (t0, t1, *grey)])
