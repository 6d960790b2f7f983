"""Where the time of a frame goes. Nothing is measured unless a benchmark asks."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, get_args

Stage = Literal[
    "decode",
    "poses",
    "match",
    "keyframe",
    "align",
    "encode",
    "decoder",
    "verify",
    "regions",
    "events",
    "publish",
]
STAGES: tuple[Stage, ...] = get_args(Stage)
_SECONDS: ContextVar[dict[Stage, float] | None] = ContextVar("seconds", default=None)


@contextmanager
def timed() -> Iterator[dict[Stage, float]]:
    """Gives the seconds that this thread spends in each stage."""
    seconds = dict.fromkeys(STAGES, 0.0)
    token = _SECONDS.set(seconds)
    try:
        yield seconds
    finally:
        _SECONDS.reset(token)


@contextmanager
def stage(name: Stage) -> Iterator[None]:
    """Also a decorator. The time of a stage within it counts for that one alone."""
    if (seconds := _SECONDS.get()) is None:
        yield
        return
    start, counted = time.perf_counter(), sum(seconds.values())
    try:
        yield
    finally:
        inner = sum(seconds.values()) - counted
        seconds[name] += time.perf_counter() - start - inner
