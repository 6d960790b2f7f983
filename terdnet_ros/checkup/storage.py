"""Whether the map can be used in the mode that is set. It is only read."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing

from terdnet_ros.checkup.finding import Finding
from terdnet_ros.config import Config
from terdnet_ros.errors import MapError
from terdnet_ros.mapping.database import is_writable
from terdnet_ros.mapping.store import FILE_NAME, KeyframeStore
from terdnet_ros.mapping.suitability import check_suitable

_LOW = 1e9  # Bytes.


def check_map(config: Config) -> Iterator[Finding]:
    file = config.map_path.absolute() / FILE_NAME
    existing = next(folder for folder in file.parents if folder.exists())
    if config.records and not (
        is_writable(file) if file.exists() else os.access(existing, os.W_OK)
    ):
        cure = "Allow writing, or choose another map_path or mode detect."
        yield Finding("map", "FAILED", f"{existing} is read-only. {cure}")
    elif config.records and not file.exists():
        yield Finding("map", "ok", f"The first drive will be recorded in {config.map_path}.")
    else:
        yield _stored(config)
    if (free := shutil.disk_usage(existing).free) < _LOW:
        text = f"Only {free / 1e6:.0f} MB are free in {existing}, and a full disk ends the node."
        yield Finding("map", "warning", f"{text} Free some space.")


def _stored(config: Config) -> Finding:
    try:
        with closing(KeyframeStore(config.map_path)) as store:
            count, caveat = len(store.poses()[0]), ""
            # Recording gives a blank map its frame anew.
            if not (config.records and store.is_blank):
                caveat = check_suitable(store, count, config, is_same_run=False)
    except MapError as error:
        return Finding("map", "FAILED", str(error))
    if caveat:
        return Finding("map", "warning", caveat)
    return Finding("map", "ok", f"{config.map_path} has {count} keyframes.")
