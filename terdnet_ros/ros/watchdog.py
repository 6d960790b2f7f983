"""Ending a node whose frame never finishes, as when a GPU hangs."""

import faulthandler
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Timer

_SHARE_UNTIL_ALARM = 0.1
_GRACE_SECONDS = 2.0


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
