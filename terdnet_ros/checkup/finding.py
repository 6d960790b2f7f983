"""One thing that was checked."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    subject: str
    verdict: Literal["ok", "skipped", "warning", "FAILED"]
    text: str  # What was found and, if that is wrong, what to do.
