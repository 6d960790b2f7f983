"""Ending a node whose frame never finishes, as when a GPU hangs."""

import faulthandler
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SHARE_UNTIL_ALARM = 0.1


class Watchdog:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._began: float | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        # Its timer needs no Python to run, so it fires even if the interpreter is held up.
        faulthandler.dump_traceback_later(self._seconds, exit=True)
        self._began = time.monotonic()
        try:
            yield
        finally:
            self._began = None
            faulthandler.cancel_dump_traceback_later()

    @property
    def alarm(self) -> str:
        now = time.monotonic()
        if (taken := now - (self._began or now)) < _SHARE_UNTIL_ALARM * self._seconds:
            return ""
        return f"A frame has taken {taken:.0f} s. At frame_timeout the node exits."
