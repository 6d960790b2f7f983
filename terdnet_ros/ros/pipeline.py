"""A configured node's way from an image to its outputs: convert, call the patrol, publish."""

import faulthandler
import logging
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import Condition, Lock, Thread, Timer

from rclpy.node import Node

from terdnet_ros.config import Config
from terdnet_ros.editing import in_words
from terdnet_ros.errors import explained
from terdnet_ros.frames import NANOSECONDS, Event, Frame, Result
from terdnet_ros.inputs.messages import Message, read_stamp
from terdnet_ros.inputs.synchroniser import Arrival, Synchroniser
from terdnet_ros.patrol import Patrol
from terdnet_ros.ros.diagnostics import Diagnostics
from terdnet_ros.ros.inputs import Inputs
from terdnet_ros.ros.outputs import Outputs

_SHARE_UNTIL_ALARM = 0.1
_GRACE_SECONDS = 2.0

_LOG = logging.getLogger(__name__)
_REPEAT_WARNING_AFTER = 30.0
_JITTER = 0.98  # A camera at exactly the capped rate loses no frame.
QUIET_SECONDS = 2.0  # With no frame, after which the last one counts as a still.
Listener = Callable[[Message, Frame | Result, Result, float], None]


class Watchdog:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._began: float | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        timer = Timer(self._seconds, self._end_process)
        timer.start()
        # This timer fires even if the frame holds the interpreter up. It comes second, because
        # it reads the threads' stacks without a lock, and can crash on one that is running.
        faulthandler.dump_traceback_later(self._seconds + _GRACE_SECONDS, exit=True)
        self._began = time.monotonic()
        try:
            yield
        finally:
            self._began = None
            timer.cancel()
            faulthandler.cancel_dump_traceback_later()

    @property
    def alarm(self) -> str:
        now = time.monotonic()
        if (taken := now - (self._began or now)) < _SHARE_UNTIL_ALARM * self._seconds:
            return ""
        return f"A frame has taken {taken:.0f} s. At frame_timeout the node exits."

    def _end_process(self) -> None:
        print(f"A frame outlasted frame_timeout, {self._seconds:g} s.", file=sys.stderr, flush=True)
        faulthandler.dump_traceback()
        os._exit(1)  # An orderly exit would wait for the frame.


class NewestWins:
    """At most one job runs and one waits, so delay and memory are bounded at any input rate."""

    def __init__(self) -> None:
        self.superseded = 0
        self.error: Exception | None = None  # What ended the thread, for its owner to report.
        self._changed = Condition()
        self._waiting: Callable[[], None] | None = None
        self._stopping = False
        self._thread = Thread(target=self._run, name="patrol", daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], None]) -> None:
        with self._changed:
            self.superseded += self._waiting is not None
            self._waiting = job
            self._changed.notify()

    def stop(self) -> None:
        """Finish the running job and the waiting one."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._stopping)
                job, self._waiting = self._waiting, None
            if job is None:
                return
            try:
                job()
            except Exception as error:
                self.error = error
                return


class Pipeline:
    def __init__(
        self, node: Node, config: Config, outputs: Outputs, diagnostics: Diagnostics
    ) -> None:
        self._outputs, self._diagnostics = outputs, diagnostics
        self._synchroniser = Synchroniser(config)
        self._inputs = Inputs(node, config, self._synchroniser, self._take_up)
        try:
            self.patrol = Patrol(config)
        except BaseException:
            self._inputs.close()
            raise
        self.busy = Lock()  # Held by whoever uses the patrol's map or its store of events.
        self.is_active, self.is_paused = False, config.paused
        # Each hears of the frames that arrive from its time on, even in a pause.
        self.listeners: dict[Listener, float] = {}
        self.worker, self._watchdog = NewestWins(), Watchdog(config.frame_timeout)
        self._skipped, self._last_stamp = 0, 0
        self._warned: dict[str, float] = {}
        self._last_frame_time = 0.0
        self._announced = self.patrol.events, self.patrol.events.revision

    def close(self) -> None:
        self._inputs.close()
        self.worker.stop()
        self.patrol.close()

    def conclude(self) -> tuple[Event, ...]:
        """Publish what a last still raises. Hold `busy` for this, and for the next."""
        news = self.patrol.finish()
        self._outputs.publish_events(
            self.patrol.config.map_frame, events=news.raised, cleared_events=news.cleared
        )
        _log_events(*news.raised, *news.cleared)
        self.announce()
        return news.raised

    def announce(self) -> None:
        """Publish each event that has changed, by a frame, a service or another process."""
        store, (last_store, revision) = self.patrol.events, self._announced
        if store is not last_store:
            self._announced = store, store.revision
            return
        if changed := store.changed_since(revision):
            self._announced = store, changed[-1].revision
        tracks = self.patrol.tracker.tracks
        if any(
            event.id in tracks and tracks[event.id].event.revision != event.revision
            for event in changed
        ):
            self.patrol.tracker.reload()
        self._outputs.publish_events(self.patrol.config.map_frame, event_updates=changed)

    def report(self) -> None:
        """Call once a second."""
        patrol, problems = self.patrol, self._inputs.problems
        if time.monotonic() - self._last_frame_time > QUIET_SECONDS and self.busy.acquire(
            blocking=False
        ):
            try:
                self.conclude()
            finally:
                self.busy.release()
        for problem in problems:
            self._warn(problem, problem)
        state = "inactive" if not self.is_active else "paused" if self.is_paused else "running"
        values = {
            "device": patrol.detector.engine.description if patrol.detector else "none",
            "state": state,
            "received": self._inputs.image.received,
            "skipped": self._skipped,
            "superseded": self.worker.superseded,
            "without depth": self._inputs.without_depth,
            "keyframes": len(patrol.map),
            "open events": len(patrol.tracker.tracks),
        }
        if alarm := self._watchdog.alarm:
            self._warn("watchdog", alarm)
        error = self.worker.error
        self._diagnostics.publish(
            values, problems, explained(error) or repr(error) if error else alarm
        )
        if self.is_active:
            self._outputs.publish_state(patrol)

    def finish(self) -> None:
        """Complete the frames in hand."""
        self._inputs.release(math.inf)
        self.worker.stop()
        if not self.worker.error:
            self.conclude()

    def _take_up(self, arrival: Arrival) -> None:
        stamp, rate = read_stamp(arrival.image), self.patrol.config.max_rate
        listeners = [own for own, since in self.listeners.items() if arrival.time >= since]
        is_early = rate and 0 < stamp - self._last_stamp < _JITTER * NANOSECONDS / rate
        if self.is_active and (listeners or not (self.is_paused or is_early)):
            self._last_stamp = stamp
            self.worker.submit(partial(self._process, arrival, listeners))
            return
        self._skipped += 1
        if self.is_paused and self.patrol.retriever.visit.keyframe_ids:
            self._follow(arrival.image)

    def _follow(self, image: Message) -> None:
        """A paused node still notices the robot leave, so that its return is a new visit."""
        pose = self._synchroniser.find_pose(image)
        if pose is not None and self.patrol.uses_poses and self.busy.acquire(blocking=False):
            try:
                self.patrol.retriever.visit.follow(read_stamp(image), pose)
            finally:
                self.busy.release()

    def _process(self, arrival: Arrival, listeners: list[Listener]) -> None:
        image = arrival.image
        frame = self._synchroniser.assemble(image, arrival.depth)
        with self.busy, self._watchdog.watching():
            result = self.patrol.process(frame) if isinstance(frame, Frame) else frame
            self._last_frame_time = time.monotonic()
        latency = time.monotonic() - arrival.time
        self._outputs.publish(image.header, result, latency, self.patrol.config.map_frame)
        self._diagnostics.record(result, latency)
        with self.busy, self._watchdog.watching():
            self.announce()
            for listener in listeners:
                listener(image.header, frame, result, latency)
            self._last_frame_time = time.monotonic()
        _log_events(*result.raised, *result.cleared)
        if result.problem:
            self._warn(result.status.value, f"Frame status {result.problem}")

    def _warn(self, subject: str, text: str) -> None:
        # rclpy throttles by line of code, which would let one kind of fault hide another.
        now = time.monotonic()
        if subject not in self._warned or now - self._warned[subject] > _REPEAT_WARNING_AFTER:
            self._warned[subject] = now
            _LOG.warning(text)


def _log_events(*events: Event) -> None:
    for event in events:
        _LOG.info("%s %s", event.state.value.capitalize(), in_words(event))
