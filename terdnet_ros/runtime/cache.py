"""Where things that can be computed again are kept."""

import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4
from zipfile import BadZipFile

import numpy as np
from platformdirs import user_cache_path

from terdnet_ros.frames import Array

_LOG = logging.getLogger(__name__)
_LEFT_FREE = 1e9  # Bytes. The map may be on the same disk.


def cache_folder(name: str) -> Path:
    """It exists, if need be only for as long as this process."""
    folder = _root() / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return Path(_stand_in(folder).name)
    return folder


def read_arrays(path: Path) -> list[Array]:
    """Nothing from a file that is missing, or that fails its checksum after a power cut."""
    try:
        with path.open("rb") as file:
            return list(np.load(file).values())
    except (OSError, EOFError, ValueError, BadZipFile):
        return []


def write_arrays(path: Path, arrays: Sequence[Array]) -> None:
    """Whole or not at all, and only if the disk has room."""
    if has_room(path.parent):
        partial = path.with_name(f"{uuid4().hex}.npz")
        with suppress(OSError):
            np.savez(partial, *arrays)
            partial.replace(path)


def has_room(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)  # A purge removes one.
        return shutil.disk_usage(folder).free > _LEFT_FREE
    return False


def mark_used(entry: Path, kept: int) -> None:
    """Removes all but that many of the last used files or folders beside it."""
    with suppress(OSError):
        os.utime(entry)
        for unused in sorted(entry.parent.iterdir(), key=os.path.getmtime)[:-kept]:
            shutil.rmtree(unused) if unused.is_dir() else unused.unlink()


def forget_features() -> None:
    shutil.rmtree(_root() / "features", ignore_errors=True)


def _root() -> Path:
    return Path(os.environ.get("TERDNET_CACHE") or user_cache_path("terdnet_ros")).expanduser()


@cache
def _stand_in(folder: Path) -> "TemporaryDirectory[str]":
    _LOG.warning("Cannot make %s, so every start is slow. Set TERDNET_CACHE to a folder.", folder)
    return TemporaryDirectory(prefix="terdnet_")
