"""A map, its zones, edits and open events, in words."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from terdnet_ros.config import Config
from terdnet_ros.events.store import EventStore
from terdnet_ros.frames import Array, Event, State
from terdnet_ros.mapping import edits
from terdnet_ros.mapping.store import KeyframeStore
from terdnet_ros.mapping.suitability import holds_for_one_run
from terdnet_ros.mapping.zones import Zones

_LISTED_EDITS = 5


def describe(config: Config) -> str:
    with (
        closing(KeyframeStore(config.map_path)) as store,
        closing(EventStore(config.events_file)) as events,
    ):
        (ids, poses), standings, zones = store.poses(), store.standings(), Zones(store)
        lines = [
            f"{store.folder}: {len(ids)} keyframes, {megabytes(store)}",
            f"frame: {store.map_frame}" + " (one run only)" * holds_for_one_run(store.map_frame),
        ]
        if ids:
            lines.append(f"extent: {_metres(np.ptp(poses[:, :3, 3], axis=0), ' x ', 1)} m")
        if any(appearances := Counter(standings[i].appearance for i in ids)):
            lines += [f"appearance '{name}': {n} keyframes" for name, n in appearances.items()]
        if retired := edits.retired_count(store):
            lines.append(f"retired: {retired} keyframes")
        lines += [
            f"zone {i}: {np.mean(mask > 0):.0%} of the image" for i, mask in zones.masks.items()
        ]
        lines += [
            f"zone {i}: {_place(box.centre, box.size)}" + " (accepted)" * bool(box.last_keyframe)
            for i, box in zones.boxes.items()
        ]
        lines += [
            f"edit at {e.time} UTC: {e.summary}" for e in edits.history(store)[-_LISTED_EDITS:]
        ]
        lines += [f"open {in_words(event)}" for event in events.events(State.OPEN)]
    return "\n".join(lines)


def in_words(event: Event) -> str:
    return f"event {event.id}: {event.kind.value}, {_place(event.position, event.size)}"


def megabytes(store: KeyframeStore) -> str:
    return f"{store.path.stat().st_size / 1e6:.1f} MB"


def _place(centre: Sequence[float], size: Sequence[float]) -> str:
    return f"{_metres(size, ' x ', 2)} m at ({_metres(centre, ', ', 2)})"


def _metres(values: Sequence[float] | Array, between: str, digits: int) -> str:
    return between.join(f"{value:.{digits}f}" for value in values)
