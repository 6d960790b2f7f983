"""Kills a process at random while it maps, raises, accepts and prunes, and checks what is left."""

import json
import os
import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import typer

from terdnet_ros.config import Config
from terdnet_ros.editing import open_editor
from terdnet_ros.events.store import EventStore, Snapshot
from terdnet_ros.events.track import Track
from terdnet_ros.frames import Camera, Event, Frame, Kind, Located, Region, State
from terdnet_ros.mapping.store import KeyframeStore
from terdnet_ros.mapping.zones import Zones
from terdnet_ros.patrol import Patrol

_IMAGE = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
_CAMERA = Camera(64, 48, np.array([[60.0, 0, 32], [0, 60, 24], [0, 0, 1]]))
_STEPS = ("mapping", "raising", "accepting", "pruning", "purging")
Say = Callable[[str, int], None]
Ledger = dict[str, set[int]]  # What the process said, and of which ids.


def main(kills: int = 200, seed: int = 0) -> None:
    cv2.setNumThreads(0)  # Its threads would not survive a fork.
    rng, hits = random.Random(seed), Counter[str]()
    ledger: Ledger = {name: set() for name in (*_STEPS, "mapped", "raised", "accepted", "pruned")}
    with TemporaryDirectory() as folder:
        os.environ["TERDNET_CACHE"] = folder
        config = Config(map_path=Path(folder), mode="map")
        with Patrol(config) as patrol:
            patrol.process(_frame(0))
        for number in range(1, kills + 1):
            said = _killed(config, number, rng.choice(_STEPS), rng.expovariate(200))
            for name, value in said:
                ledger[name].add(value)
            hits[next(name for name, _ in reversed(said) if name in _STEPS)] += 1
            _check(config, ledger)
    done = {name: len(ledger[name]) for name in ("mapped", "raised", "accepted", "pruned")}
    print(f"Nothing was lost in {kills} kills, while {dict(hits)}. Acknowledged: {done}.")


def _killed(config: Config, number: int, step: str, delay: float) -> list[tuple[str, int]]:
    """All that a process said, which was killed so many seconds after it began that step."""
    reading, writing = os.pipe()
    if not (child := os.fork()):

        def say(name: str, value: int) -> None:
            os.write(writing, json.dumps([name, value]).encode() + b"\n")

        try:
            _work(config, 1000 * number, say)
        finally:
            os._exit(1)
    os.close(writing)
    said = []
    with os.fdopen(reading) as lines:
        for name, value in map(json.loads, lines):
            said.append((name, value))
            if name == step:
                time.sleep(delay)
                os.kill(child, signal.SIGKILL)
    _require(os.WIFSIGNALED(os.waitpid(child, 0)[1]), f"the process failed after {said[-1:]}")
    return said


def _work(config: Config, start: int, say: Say) -> None:
    for x in count(start, 10):
        say("mapping", 0)
        with Patrol(config) as patrol:
            for metres in (x, x + 5):
                match = patrol.process(_frame(metres)).match
                assert match
                say("mapped", match.keyframe_id)
            say("raising", 0)
            event_id = patrol.events.add(_track()).event.id
            say("raised", event_id)
            patrol.events.add_snapshot(event_id, Snapshot(1, _frame(0), _IMAGE, _IMAGE[..., 0] * 0))
        with open_editor(config) as editor:
            say("accepting", event_id)
            editor.accept(event_id)
            say("accepted", event_id)
            assert match
            say("pruning", match.keyframe_id)
            editor.prune([match.keyframe_id], None, None)
            say("pruned", match.keyframe_id)
            say("purging", 0)
            editor.purge()


def _check(config: Config, ledger: Ledger) -> None:
    with (
        closing(KeyframeStore(config.map_path)) as store,
        closing(EventStore(config.events_file)) as events,
    ):
        _require(store.db.value("PRAGMA integrity_check") == "ok", "the map is damaged")
        (ids, poses), states = store.poses(), {event.id: event.state for event in events.events()}
        _require(ledger["mapped"] - ledger["pruning"] <= set(ids), "a keyframe is lost")
        _require(ledger["pruned"].isdisjoint(ids), "a pruned keyframe is back")
        _require(all(store.load(i).image.shape == _IMAGE.shape for i in ids), "an image is wrong")
        _require(ledger["raised"] <= set(states), "an event is lost")
        accepted = {i for i, state in states.items() if state is State.ACCEPTED}
        _require(ledger["accepted"] <= accepted <= ledger["accepting"], "an acceptance is wrong")
        # Accepting swaps the keyframe at the origin for a new one, and adds a zone.
        _require(np.sum(poses[:, 0, 3] == 0) == 1, "an acceptance is half done")
        _require(len(Zones(store).boxes) >= len(accepted), "an accepted change has no zone")


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise SystemExit(f"FAILED: {otherwise}.")


def _frame(x: int) -> Frame:
    pose = np.eye(4)
    pose[0, 3] = x
    return Frame(x * 10**9, _IMAGE, pose, _CAMERA)


def _track() -> Track:
    """Of a thing before the keyframe at the origin."""
    event = Event(
        id=0,
        state=State.OPEN,
        kind=Kind.APPEARED,
        confidence=1,
        first_seen=0,
        confirmed=0,
        last_seen=0,
        cleared=None,
        position=(0, 0, 2),
        size=(0.5, 0.5, 0.5),
        located=Located.DEPTH,
        stamp=0,
        keyframe_id=1,
        camera_position=(0, 0, 0),
        camera_orientation=(0, 0, 0, 1),
        region=Region(24, 16, 16, 16, 256, 1),
        before=b"",
        after=b"",
    )
    points = np.array([[-0.2, -0.2, 2], [0.2, 0.2, 2]])
    return Track(event, points, np.zeros(2, bool), np.zeros((1, 3)), 1.0, np.zeros(3))


if __name__ == "__main__":
    typer.run(main)
