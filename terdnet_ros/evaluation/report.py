"""A page for the operator: the route from above, and each event before and after."""

import math
from base64 import b64encode
from collections.abc import Sequence
from datetime import datetime, timezone
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader

from terdnet_ros.evaluation.run_scores import Step, in_rows
from terdnet_ros.frames import NANOSECONDS, Array, Event
from terdnet_ros.monitoring import Coverage

_STEP = 0.1  # Metres between drawn points.
_JUMP = 5.0
_WIDTH, _HEIGHT, _MARGIN = 800, 520, 36
_FIRST_DATE = 10**9  # Seconds. Smaller stamps are a simulator's, or count frames.


def write_page(path: Path, template: str, **values: object) -> None:
    """The filter `as_source` makes JPEG bytes the source of an image."""
    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    pages.filters["as_source"] = lambda jpeg: "data:image/jpeg;base64," + b64encode(jpeg).decode()
    path.write_text(pages.get_template(template).render(values), encoding="utf-8", errors="replace")


class _Point(NamedTuple):
    stamp: int
    position: Array
    state: str  # checked, changed or unseen.


class _Plan:
    """From the map frame to the drawing. Up is the axis that the cameras hold upright."""

    def __init__(self, poses: Array, points: Array) -> None:
        up = -poses[:, :3, 1].mean(axis=0)
        axis, extent = int(np.abs(up).argmax()), np.ptp(poses[:, :3, 3], axis=0)
        # A camera that looks at the floor says little. z is the convention, unless it is travelled.
        if abs(up[2]) > 0.1 and extent[2] < 2 * extent[axis] + 1:
            axis = 2
        right = np.eye(3)[int(axis == 0)]
        self._axes = np.array([right, -np.cross(np.eye(3)[axis] * (np.sign(up[axis]) or 1), right)])
        flat = points @ self._axes.T
        self._centre = (flat.min(axis=0) + flat.max(axis=0)) / 2
        room = np.array([_WIDTH, _HEIGHT]) - 2 * _MARGIN
        self.scale = float(np.min(room / np.ptp(flat, axis=0).clip(2)))

    def place(self, position: Sequence[float] | Array) -> tuple[float, float]:
        x, y = (self._axes @ position - self._centre) * self.scale + (_WIDTH / 2, _HEIGHT / 2)
        return round(float(x), 1), round(float(y), 1)


class Report:
    def __init__(self) -> None:
        self._route: list[_Point] = []

    def add(self, step: Step) -> None:
        if step.position is None:
            return
        result, route = step.result, self._route
        state = (
            "unseen"
            if not (result and result.change)
            else "changed"
            if result.in_view
            else "checked"
        )
        if route and math.dist(step.position, route[-1].position) < _STEP:
            # Of several frames at one spot, the one that found the most.
            best = max(state, route[-1].state, key=("unseen", "checked", "changed").index)
            route[-1] = route[-1]._replace(state=best)
        else:
            route.append(_Point(step.frame.stamp, step.position, state))

    def write(
        self,
        path: Path,
        title: str,
        events: Sequence[Event],
        coverage: Coverage,
        figures: dict[str, Any],
    ) -> None:
        keyframes = coverage.poses()
        places = [
            *(p[:3, 3] for p in keyframes.values()),
            *(point.position for point in self._route),
        ]
        plan = _Plan(
            np.array([*keyframes.values()]), np.array([*places, *(e.position for e in events)])
        )
        missed = {
            plan.place(pose[:3, 3]) for i, pose in keyframes.items() if i not in coverage.checked
        }
        bar = 10 ** math.floor(math.log10(_WIDTH / 4 / plan.scale))
        write_page(
            path,
            "report.html",
            title=title,
            size=(_WIDTH, _HEIGHT),
            bar=(bar, round(bar * plan.scale)),
            missed=sorted(missed),
            route=self._strokes(plan, events),
            events=[(event, plan.place(event.position)) for event in events],
            figures=figures,
            rows=in_rows(figures),
            time=_as_time,
        )

    def _strokes(self, plan: _Plan, events: Sequence[Event]) -> dict[str, str]:
        """An SVG path for each state."""
        strokes: dict[str, list[str]] = {"unseen": [], "checked": [], "changed": []}
        for last, point in pairwise([*self._route[:1], *self._route]):
            was_confirming = any(e.first_seen <= point.stamp <= e.confirmed for e in events)
            state = "changed" if was_confirming and point.state == "checked" else point.state
            start = last if math.dist(last.position, point.position) < _JUMP else point
            strokes[state].append(
                "M{} {}L{} {}".format(*plan.place(start.position), *plan.place(point.position))
            )
        return {state: "".join(parts) for state, parts in strokes.items()}


def _as_time(stamp: int) -> str:
    seconds = stamp / NANOSECONDS
    if seconds < _FIRST_DATE:
        return f"{seconds:.1f} s"
    return f"{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
