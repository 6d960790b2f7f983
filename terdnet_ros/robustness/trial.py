"""Driving two patrols, with alignment and without, through the perturbations of one case."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from terdnet_ros.alignment.motion import Motion
from terdnet_ros.alignment.prior import expected_plane
from terdnet_ros.alignment.view import View
from terdnet_ros.alignment.warp import Lookup
from terdnet_ros.config import ModelConfig
from terdnet_ros.evaluation.metrics import Counts
from terdnet_ros.frames import NANOSECONDS, Array, Change, Frame, Result, size_of
from terdnet_ros.robustness.cases import Case
from terdnet_ros.robustness.perturbation import KINDS, Perturbation

Subject = Callable[[Frame], Result]  # A patrol, in this process or behind its topics.
_METRES_APART = 1000


def subject_settings(config: ModelConfig, map_path: Path, *, aligned: bool) -> dict[str, Any]:
    """Each t0 is recorded at a place of its own, and found again from wherever t1 was taken."""
    return {
        **config.model_dump(mode="json", include=set(ModelConfig.model_fields), exclude_none=True),
        "alignment": "parallax" if aligned else "none",
        "mode": "auto",
        "map_path": str(map_path),
        "feature_cache": 0.0,
        "max_distance": _METRES_APART / 10,
        "max_angle": 180.0,
    }


@dataclass(frozen=True, eq=False)
class Outcome:
    perturbation: Perturbation
    aligned: bool
    t0: Array
    change: Change
    truth: Array
    counts: Counts


class Trial:
    def __init__(
        self,
        subjects: Mapping[bool, Subject],
        magnitudes: Sequence[int],
        show: Callable[[Array, Array], None] = lambda t0, t1: None,
    ) -> None:
        """`subjects` are keyed by whether they align. `show` gets each t0 and t1 in turn."""
        self._subjects, self._show = subjects, show
        self._perturbations = [Perturbation()]
        self._perturbations += [Perturbation(k, m) for k in KINDS for m in sorted(set(magnitudes))]
        self._places, self._seconds, self._seeds = count(), count(1), count()

    def run(self, case: Case) -> list[Outcome]:
        """True change counts where the views still overlap; a false alarm counts anywhere."""
        seed, t1 = next(self._seeds), case.t1.image
        to_t0, variants = _from_t1_to_t0(case), []
        for perturbation in self._perturbations:
            image, remaining = perturbation.apply(case.t0.image, seed)
            place = next(self._places)
            for subject in self._subjects.values():
                subject(self._at(place, replace(case.t0, image=image)))
            overlap = to_t0.fetch(remaining.view(np.uint8), cv2.INTER_NEAREST) > 0
            variants.append((perturbation, image, place, overlap))
        outcomes = []
        truths = {} if case.truth is None else dict.fromkeys(self._subjects, case.truth)
        for perturbation, image, place, overlap in variants:
            self._show(image, t1)
            for aligned, subject in self._subjects.items():
                change = subject(self._at(place, case.t1)).change or Change.unseen(t1)
                truth = truths.setdefault(aligned, change.mask > 0) & overlap
                counts = Counts.of(change.mask, change.valid, truth, case.ignore)
                outcomes.append(Outcome(perturbation, aligned, image, change, truth, counts))
        return outcomes

    def _at(self, place: int, frame: Frame) -> Frame:
        pose = frame.pose.copy()
        pose[2, 3] += _METRES_APART * place
        # Depth is left out, since a perturbed image no longer fits it.
        return Frame(next(self._seconds) * NANOSECONDS, frame.image, pose, frame.camera)


def _from_t1_to_t0(case: Case) -> Lookup:
    """By the poses alone, so that alignment cannot shape its own score."""
    t0, t1 = View.of_frame(case.t0), View.of_frame(case.t1)
    plane = expected_plane(t0, t1) or Motion.none(t0, t1)
    lookup = Lookup.of(t1, t0, plane.inverse())
    return lookup.resized(size_of(case.t1.image), size_of(case.t0.image))
