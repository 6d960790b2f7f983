"""A thread that always takes the newest job."""

from collections.abc import Callable
from threading import Condition, Thread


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
