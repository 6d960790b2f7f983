"""The morning report: what changed, where, since when, and what was not inspected."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timezone
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from terdnet_ros.errors import MapError
from terdnet_ros.events.coverage import Inspection, read_faults, read_inspections
from terdnet_ros.events.plan import Floor, Place, Plan, Timeline
from terdnet_ros.events.points import Point, Verdict, all_points
from terdnet_ros.events.store import EventStore
from terdnet_ros.frames import NANOSECONDS, Event, Located, State
from terdnet_ros.mapping.store import MAX_STRIDE_M, NO_FRAME, KeyframeStore
from terdnet_ros.pages import write_page

PAGE, FACTS = "report.html", "report.json"
_DAY = 86_400 * NANOSECONDS
_FIRST_DATE = 10**9 * NANOSECONDS  # Smaller stamps are a simulator's or a video's.
_NOT_VISITED = "not visited"


@dataclass(frozen=True)
class Stretch:
    """Keyframes in a row, which were not inspected for one reason."""

    reason: str
    keyframes: list[int]
    start: list[float] | None  # In the map frame, if it has poses.
    end: list[float] | None
    length: float | None  # Metres.
    seconds: tuple[float, float] | None  # Otherwise, from and to, in the mapping lap.
    inspected: int | None  # When all of it last was.
    normal: int | None


class Report:
    def __init__(
        self,
        keyframes: KeyframeStore,
        events: EventStore,
        since: int | None = None,
        floor: Floor | None = None,
    ) -> None:
        """Without `since`, it covers the day up to the newest record."""
        ids, poses = keyframes.poses()
        if not ids:
            raise MapError(f"The map in {keyframes.folder} has no keyframes.")
        self._places, self._known = (
            dict(zip(ids, poses[:, :3, 3], strict=True)),
            keyframes.keyframes(),
        )
        self._inspections, points, stored = (
            read_inspections(events),
            all_points(events),
            events.events(),
        )
        stamps = [
            *(own.tried for own in self._inspections.values()),
            *(p.checked for p in points),
            *(e.last_seen for e in stored),
        ]
        self.newest = max(stamps, default=0)
        self.since = since = max(self.newest - _DAY, 0) if since is None else since
        still_open = [event for event in stored if event.state is State.OPEN]
        self.events = {
            "new": [event for event in still_open if event.confirmed >= since],
            "still_open": [event for event in still_open if event.confirmed < since],
            "cleared": [e for e in stored if e.cleared is not None and e.cleared >= since],
        }
        self.points = [
            p if p.checked >= since else replace(p, verdict=Verdict.NOT_SEEN, detail=_NOT_VISITED)
            for p in points
        ]
        self.faults = read_faults(events, since)
        self.drawing: Plan | Timeline
        if keyframes.map_frame == NO_FRAME:
            self.drawing = Timeline([self._known[i] for i in ids], poses)
        else:
            marked: list[Event | Point] = [*still_open, *self.events["cleared"], *points]
            placed = [own for own in map(self._position, marked) if own is not None]
            self.drawing = Plan(poses, np.array([*self._places.values(), *placed]), floor)
        self.not_inspected = list(self._stretches())

    @property
    def coverage(self) -> float:
        """The percentage of keyframes that were inspected."""
        missed = sum(len(stretch.keyframes) for stretch in self.not_inspected)
        return 100 * (1 - missed / len(self._places))

    def summary(self) -> dict[str, Any]:
        return {
            "since": self.since,
            "until": self.newest,
            "coverage": self.coverage,
            **{name: [event.summary() for event in own] for name, own in self.events.items()},
            "not_inspected": [asdict(stretch) for stretch in self.not_inspected],
            "points": [point.summary() for point in self.points],
            "faults": self.faults,
        }

    @property
    def verdict(self) -> str:
        counts = {name: len(own) for name, own in self.events.items()}
        changed, unseen = (
            sum(p.verdict is v for p in self.points) for v in (Verdict.CHANGED, Verdict.NOT_SEEN)
        )
        # Rounded down, so that 100 means all.
        checked = f"with {math.floor(self.coverage + 1e-9)}% of the map checked."
        new = f"{counts['new'] or 'No'} change{'s' * (counts['new'] != 1)}"
        sentences = {
            f"{new} confirmed, {checked}": self.coverage or counts["new"],
            "No place on the route was inspected, so nothing is known of it.": not self.coverage,
            f"Still open from before: {counts['still_open']}.": counts["still_open"],
            f"Inspection points changed: {changed}.": changed,
            f"Inspection points not seen: {unseen}.": unseen,
            "The robot has not looked for over a day.": _FIRST_DATE
            < self.newest
            < time.time_ns() - _DAY
            and self.since,
        }
        return " ".join(sentence for sentence, applies in sentences.items() if applies)

    def write(self, folder: Path, title: str, run: Mapping[str, Any] | None = None) -> None:
        """`run` has a replay's `figures`, and their `rows`."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / FACTS).write_text(json.dumps(self.summary(), indent=2) + "\n")
        values = {
            "title": title,
            "report": self,
            "route": self._strokes(),
            "time": as_time,
            "place": self._place,
        }
        write_page(folder / PAGE, "events/report.html", **values, **(run or {}))

    def _position(self, own: Event | Point) -> Any:
        if isinstance(own, Point):
            return None if math.isnan(own.camera_position[0]) else own.camera_position
        return self._places.get(own.keyframe_id) if own.located is Located.UNKNOWN else own.position

    def _place(self, own: Event | Point) -> Place | None:
        position = self._position(own)
        return None if position is None else self.drawing.place(position)

    def _obstacle(self, keyframe_id: int) -> str:
        own = self._inspections.get(keyframe_id)
        if own and own.inspected is not None and own.inspected >= self.since:
            return ""
        return own.obstacle if own and own.tried >= self.since else _NOT_VISITED

    def _is_joined(self, a: int, b: int) -> bool:
        is_near = math.dist(self._places[a], self._places[b]) <= MAX_STRIDE_M
        return is_near and self._known[a].session == self._known[b].session

    def _stretches(self) -> Iterator[Stretch]:
        ids = list(self._places)
        drives = dict(
            zip(
                ids,
                np.cumsum([0, *(not self._is_joined(*two) for two in pairwise(ids))]),
                strict=True,
            )
        )
        for (_, reason), group in groupby(ids, lambda i: (drives[i], self._obstacle(i))):
            if reason:
                own = list(group)
                places = np.array([self._places[i] for i in own])
                records = [self._inspections.get(i, Inspection()) for i in own]
                times = (
                    min((getattr(r, name) or 0) for r in records) or None
                    for name in ("inspected", "normal")
                )
                if isinstance(self.drawing, Timeline):
                    start, end = (round(self.drawing.seconds(p), 1) for p in places[[0, -1]])
                    yield Stretch(reason, own, None, None, None, (start, end), *times)
                else:
                    length = round(float(np.linalg.norm(np.diff(places, axis=0), axis=1).sum()), 2)
                    first, last = places[[0, -1]].round(2).tolist()
                    yield Stretch(reason, own, first, last, length, None, *times)

    def _strokes(self) -> dict[str, str]:
        """An SVG path for each state. What was not inspected comes last, and so lies on top."""
        strokes: dict[str, dict[str, None]] = {"checked": {}, "changed": {}, "unseen": {}}
        ids, showing = (
            list(self._places),
            {e.keyframe_id for name in ("new", "still_open") for e in self.events[name]},
        )
        drawn = {
            i: np.rint(self.drawing.place(place)).astype(int).tolist()
            for i, place in self._places.items()
        }
        for last, own in pairwise([ids[0], *ids]):
            state = "unseen" if self._obstacle(own) else "changed" if own in showing else "checked"
            start = last if self._is_joined(last, own) else own
            strokes[state]["M{} {}L{} {}".format(*drawn[start], *drawn[own])] = None
        return {state: "".join(parts) for state, parts in strokes.items()}


def as_time(stamp: int) -> str:
    """Local, where it is a date."""
    if stamp >= _FIRST_DATE:
        with suppress(OverflowError, ValueError):
            moment = datetime.fromtimestamp(stamp / NANOSECONDS, timezone.utc).astimezone()
            return f"{moment:%Y-%m-%d %H:%M:%S %Z}"
    minutes, seconds = divmod(round(stamp / NANOSECONDS, 1), 60)
    return f"{minutes:.0f}:{seconds:04.1f}"
