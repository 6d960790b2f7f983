"""The figures of one replayed patrol."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.event_scores import TrueObjects, TruePatches
from terdnet_ros.evaluation.metrics import Counts, Curve, score
from terdnet_ros.frames import Array, Change, Event, Frame, Reason, Result, image_size
from terdnet_ros.inputs.recording import Truth

DROPPED = "dropped"
_STEP = 0.25  # Metres. Shorter steps would add up the noise of the poses.
_JUMP = 5.0


@dataclass(frozen=True, eq=False)
class Step:
    """One image of a replay."""

    frame: Frame | Result  # A result, if it has no pose or no pixels.
    result: Result | None  # None, if the live node dropped it.
    latency: float = 0.0

    @property
    def status(self) -> str:
        return self.result.status.value if self.result else DROPPED

    @property
    def position(self) -> Array | None:
        return (
            self.frame.pose[:3, 3]
            if isinstance(self.frame, Frame) and self.frame.has_pose
            else None
        )


class RunScores:
    def __init__(self, truth: Truth | None = None, objects: Path | None = None) -> None:
        self._truth, self._objects = truth, TrueObjects(objects) if objects else None
        self._statuses: Counter[str] = Counter()
        self._reasons: dict[str, str] = {}
        self._held_back: Counter[str] = Counter()
        self._latencies: list[float] = []
        self._counts: list[Counts] = []
        self._curve, self._patches = Curve(), TruePatches()
        self._metres = 0.0
        self._last: Array | None = None

    def add(self, step: Step) -> None:
        self._statuses[step.status] += 1
        change = step.result.change if step.result else None
        if step.result and step.result.detail:
            self._reasons[step.status] = step.result.detail
        if step.result and step.result.reason:
            self._held_back[step.result.reason.value] += 1
        if change:
            self._latencies.append(step.latency)
        if step.position is not None:
            self._travel_to(step.position)
        size = image_size(change.mask) if change else None
        if self._truth and (truth := self._truth.at(step.frame.stamp, size)) is not None:
            change = change or Change.unseen(truth)
            self._counts.append(Counts.from_masks(change.mask, change.valid, truth))
            self._curve.add(change, truth)
            if isinstance(step.frame, Frame) and step.frame.has_pose:
                self._patches.add(step.frame, truth)

    def summary(self, events: Sequence[Event], coverage: float) -> dict[str, Any]:
        """Shares are percentages, times seconds and lengths metres."""
        latency = (
            np.percentile(self._latencies, [50, 95]).tolist() if self._latencies else [None] * 2
        )
        figures = {
            "frames": dict(self._statuses.most_common()),
            "reasons": dict(self._held_back.most_common()),
            "last_details": self._reasons,
            "distance": self._metres,
            "coverage": coverage,
            "latency": dict(zip(("median", "p95"), latency, strict=True)),
            "event_count": len(events),
        }
        if self._counts:
            figures |= {"masks": asdict(score(self._counts)), "curve": self._curve.points()}
        if (self._counts or self._objects) and self._last is not None:
            figures["events"] = (self._objects or self._patches).score(events).summary(self._metres)
        return figures

    def _travel_to(self, position: Array) -> None:
        if self._last is None:
            self._last = position
        elif (step := math.dist(position, self._last)) >= _STEP:
            self._metres += step * (step < _JUMP)
            self._last = position


def check_inputs(figures: Mapping[str, Any]) -> None:
    """A run on faulty inputs must not pass for a quiet one."""
    frames, reasons = figures["frames"], figures["reasons"]
    for reason in (Reason.WRONG_POSES, Reason.FROZEN_IMAGE, Reason.STALLED_STAMPS):
        if count := reasons.get(reason.value):
            raise InputError(f"{count} frames do not count, for this reason: {reason.value}.")
    if reasons.get(Reason.MAP_MISMATCH.value, 0) > sum(frames.values()) / 2:
        raise InputError("Most frames do not fit the map. It may be of another site or floor.")


def in_rows(figures: dict[str, Any]) -> list[tuple[str, str]]:
    """A summary's figures, named and rounded for people. Those that do not apply are left out."""
    masks, events = figures.get("masks", {}), figures.get("events", {})
    rows = [
        ("events", "{}", figures["event_count"]),
        ("distance", "{:.1f} m", figures["distance"] or None),
        ("map checked", "{:.0f}%", figures["coverage"]),
        ("latency, median", "{:.2f} s", figures["latency"]["median"]),
        ("latency, 95th percentile", "{:.2f} s", figures["latency"]["p95"]),
        ("frames with a true mask", "{}", masks.get("images")),
        ("F1 per image", "{:.1f}", masks.get("f1")),
        ("F1 pooled", "{:.1f}", masks.get("pooled_f1")),
        ("IoU of change", "{:.1f}", masks.get("change_iou")),
        ("pixels flagged", "{:.2f}%", masks.get("flagged")),
        ("true changes", "{}", events.get("objects")),
        ("event precision", "{:.0f}%", events.get("precision")),
        ("event recall", "{:.0f}%", events.get("recall")),
        ("events per found object", "{:.2f}", events.get("events_per_found_object")),
        ("false events per 100 m", "{:.1f}", events.get("false_events_per_100_m")),
        ("position error, median", "{:.2f} m", events.get("median_position_error")),
    ]
    return [(name, form.format(value)) for name, form, value in rows if value is not None]
