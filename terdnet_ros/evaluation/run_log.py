"""A replayed patrol: its settings, and the folder that it leaves behind."""

import json
import re
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field

from terdnet_ros.config import WEIGHTS_HASH, Config, OptionalPath, UserPath
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.run_scores import RunScores, Step, in_rows
from terdnet_ros.events.report import FACTS, PAGE, Report
from terdnet_ros.events.store import EventStore
from terdnet_ros.images import write_image
from terdnet_ros.mapping.store import KeyframeStore
from terdnet_ros.runtime.loading import hash_weights

# Not the live store's name, so that a replay into a map's folder leaves that alone.
EVENT_STORE = "replay_events.sqlite3"
_WHOLE_FILES = ("config.yaml", "events.json", "scores.json", PAGE, FACTS, EVENT_STORE)


class ReplayConfig(Config):
    bag: UserPath = Field(description="A ROS 1 or ROS 2 bag.")
    out: UserPath = Field(
        Path("out/replay"), description="Folder for the masks, events and report."
    )
    mode: Literal["auto", "detect"] = Field(
        "detect", description="detect only reads the map; auto also records new places."
    )
    truth: str = Field("", description="A topic or a folder of true masks.")
    objects: OptionalPath = Field(None, description="True objects, as in truth.json.")
    rate: float = Field(1.0, gt=0, description="Speed of playing; 1 is as recorded.")
    start: float = Field(0.0, ge=0, description="Skip this many seconds of the bag.")
    end: float = Field(0.0, ge=0, description="Stop this many seconds into the bag. 0: at its end.")

    def patrol_config(self) -> Config:
        return Config(**self.model_dump(include=set(Config.model_fields)))


# The replay decides these for itself.
SETTINGS = [n for n in ReplayConfig.model_fields if n not in ("events_path", "autostart", "paused")]


class RunLog:
    def __init__(self, folder: Path, config: Config, scores: RunScores) -> None:
        """Call `make_room` first."""
        self._folder, self._scores = folder, scores
        self._frames = folder / "frames.jsonl"
        # Masks are compressed while the next frame is compared.
        self._writer, self._writing = ThreadPoolExecutor(1), list[Future[None]]()
        for name in ("masks", "valid", "crops"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        record = config.plain() | {WEIGHTS_HASH: hash_weights(config.model)}
        (folder / "config.yaml").write_text(yaml.safe_dump(record))

    def add(self, step: Step) -> None:
        stamp, result = step.frame.stamp, step.result
        record = {"stamp": stamp, **(result.summary() if result else {"status": step.status})}
        if step.position is not None:
            record["position"] = step.position.round(3).tolist()
        # The line goes first, so that even an interrupted run lists every mask it wrote.
        with self._frames.open("a") as file:
            print(json.dumps(record | {"latency": round(step.latency, 4)}), file=file)
        if result and result.change:
            self._wait()
            self._writing = [
                self._writer.submit(write_image, self._folder / name / f"{stamp}.png", mask)
                for name, mask in (("masks", result.change.mask), ("valid", result.change.valid))
            ]
        self._scores.add(step)

    def finish(self, title: str, keyframes: KeyframeStore, store: EventStore) -> dict[str, Any]:
        """Write what needs the whole run, and return its figures."""
        self._wait()
        events, report = store.events(), Report(keyframes, store, since=0)
        listed = [event.summary() | _crop_names(event.id) for event in events]
        figures = self._scores.summary(events, report.coverage)
        for name, content in (("events.json", listed), ("scores.json", figures)):
            (self._folder / name).write_text(json.dumps(content, indent=2) + "\n")
        for event in events:
            for side, name in _crop_names(event.id).items():
                (self._folder / name).write_bytes(getattr(event, side))
        report.write(self._folder, title, {"figures": figures, "rows": in_rows(figures)})
        return figures

    def _wait(self) -> None:
        """Raises what the last masks failed with."""
        for job in self._writing:
            job.result()


def make_room(folder: Path) -> None:
    """An earlier run's files would pass for this run's. Only those that it listed are removed."""
    frames, events = folder / "frames.jsonl", folder / "events.json"
    if not frames.exists() and (own := [n for n in _WHOLE_FILES if (folder / n).exists()]):
        raise InputError(f"{folder} has a {own[0]} of its own. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    stale = list(_WHOLE_FILES)
    for stamp in _numbers_named("stamp", frames):
        stale += [f"masks/{stamp}.png", f"valid/{stamp}.png"]
    for event_id in _numbers_named("id", events):
        stale += _crop_names(event_id).values()
    for name in stale:
        (folder / name).unlink(missing_ok=True)
    frames.write_text("")


def _numbers_named(name: str, path: Path) -> list[int]:
    return [*map(int, re.findall(rf'"{name}": (-?\d+)', path.read_text()))] if path.exists() else []


def _crop_names(event_id: int) -> dict[str, str]:
    return {side: f"crops/{event_id}_{side}.jpg" for side in ("before", "after")}
