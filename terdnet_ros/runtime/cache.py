"""Where things that can be computed again are kept."""

import logging
import os
import re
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

from terdnet_ros.files import expanded
from terdnet_ros.frames import Array

_LOG = logging.getLogger(__name__)
_ENTRY = re.compile(r"[0-9a-f]{32}(\.npz|-int8|-float16|-float32)|\.partial_\w{8}")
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
        folder.mkdir(mode=0o700, exist_ok=True)  # It may be deleted at any time.
        return shutil.disk_usage(folder).free > _LEFT_FREE
    return False


def mark_used(entry: Path, kept: int) -> None:
    """Removes all but that many of the last used files or folders beside it."""
    with suppress(OSError):
        os.utime(entry)
        for unused in sorted(list_entries(entry.parent), key=os.path.getmtime)[:-kept]:
            shutil.rmtree(unused) if unused.is_dir() else unused.unlink()


def forget_features() -> None:
    for path in (*list_entries(_root() / "features"), *list_entries(_root() / "places")):
        with suppress(OSError):  # The purge that asks for this is already done.
            path.unlink()


def list_entries(folder: Path) -> list[Path]:
    """Each is named by a hash. TERDNET_CACHE may be a folder that holds the user's files too."""
    return [path for path in folder.glob("*") if _ENTRY.fullmatch(path.name)]


def _root() -> Path:
    return expanded(os.environ.get("TERDNET_CACHE") or user_cache_path("terdnet_ros"))


@cache
def _stand_in(folder: Path) -> "TemporaryDirectory[str]":
    _LOG.warning("Cannot make %s, so every start is slow. Set TERDNET_CACHE to a folder.", folder)
    return TemporaryDirectory(prefix="terdnet_")
