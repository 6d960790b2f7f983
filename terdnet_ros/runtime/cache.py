"""Where things that can be computed again are kept."""

import logging
import os
import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

_LOG = logging.getLogger(__name__)


def cache_folder(name: str) -> Path:
    """It exists, if need be only for as long as this process."""
    folder = _root() / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return Path(_stand_in(folder).name)
    return folder


def forget_features() -> None:
    shutil.rmtree(_root() / "features", ignore_errors=True)


def _root() -> Path:
    return Path(os.environ.get("TERDNET_CACHE") or user_cache_path("terdnet_ros")).expanduser()


@cache
def _stand_in(folder: Path) -> "TemporaryDirectory[str]":
    _LOG.warning("Cannot make %s, so every start is slow. Set TERDNET_CACHE to a folder.", folder)
    return TemporaryDirectory(prefix="terdnet_")
