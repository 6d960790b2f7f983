"""Where a request may make the node write. Anyone on the robot's network can send one."""

import os
from pathlib import Path

from terdnet_ros.config import Config
from terdnet_ros.errors import InputError
from terdnet_ros.mapping.store import FILE_NAME


def check_paths(asked: Config, current: Config) -> None:
    """A map may give way to one beside it, and its events stay in its folder."""
    folder, maps = _plain(asked.map_path), _plain(current.map_path).parent
    if asked.map_path != current.map_path:
        # A link followed by .. leads elsewhere than it reads.
        if folder.parent != maps or folder.resolve() != asked.map_path.resolve():
            raise InputError(
                f"A running node takes only maps in {maps}. Put a link to {folder} there."
            )
        if folder.exists() and any(folder.iterdir()) and not (folder / FILE_NAME).exists():
            raise InputError(f"{folder} holds other files than a map. Choose another name.")
    events = asked.events_path
    if events and events != current.events_path and events.resolve().parent != folder.resolve():
        raise InputError(f"A running node takes only an events_path in {folder}.")


def _plain(path: Path) -> Path:
    """Absolute, with its links kept: whoever made one has allowed where it leads."""
    return Path(os.path.abspath(path))  # noqa: PTH100
