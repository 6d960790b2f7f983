"""Opening a bag's files, whether or not its recording ended in good order."""

import logging
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml
import zstandard
from rosbags import rosbag1, rosbag2

from terdnet_ros.errors import InputError
from terdnet_ros.sources.salvage import salvage

_LOG = logging.getLogger(__name__)
_ROS1_SUFFIXES = (".bag", ".bag.active")
_ROS2_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
Reader = rosbag1.Reader | rosbag2.Reader


def is_ros1(path: Path) -> bool:
    """A folder is, if it holds the parts of a split ROS 1 recording."""
    if path.is_dir():
        return not is_bag_folder(path) and bool(_files(path, _ROS1_SUFFIXES))
    return path.name.endswith(_ROS1_SUFFIXES)


def is_bag_folder(path: Path) -> bool:
    return (path / "metadata.yaml").exists() or bool(_files(path, _ROS2_SUFFIXES))


def open_readers(path: Path, cleanup: ExitStack) -> list[Reader]:
    """In the order of recording. Nothing of the bag is changed."""
    if not path.is_dir():
        if not path.name.endswith(_ROS1_SUFFIXES + _ROS2_SUFFIXES):
            raise InputError("give its folder, or a .mcap, .db3 or .bag file")
        return [_open_file(path, cleanup)]
    if not (files := _files(path, _ROS1_SUFFIXES if is_ros1(path) else _ROS2_SUFFIXES)):
        raise InputError("the folder holds no .mcap, .db3 or .bag file, and no image")
    # Each file speaks for itself. metadata.yaml may be missing after a power cut, or disagree.
    if len(files := _listed(files, path / "metadata.yaml")) > 1:
        _LOG.info("Reading as one recording: %s", ", ".join(file.name for file in files))
    readers = []
    # A file that is there in both forms was cut off while it was being compressed.
    for file in (file for file in files if file.with_suffix("") not in files):
        try:
            readers.append(_open_file(file, cleanup))
        except (InputError, zstandard.ZstdError) as error:
            _LOG.warning("%s is left out: %s.", file, error)
    return sorted(readers, key=lambda reader: reader.start_time)


def _listed(files: list[Path], metadata: Path) -> list[Path]:
    """Any other file in the folder may be a copy, whose messages would come twice."""
    with suppress(Exception):  # A file that was cut off can have any shape.
        facts = yaml.safe_load(metadata.read_bytes())["rosbag2_bagfile_information"]
        listed = [metadata.with_name(Path(name).name) for name in facts["relative_file_paths"]]
        if listed and set(listed) <= set(files):
            for file in sorted(set(files) - set(listed)):
                _LOG.warning("%s is left out, since metadata.yaml does not list it.", file)
            return listed
    return files


def _open_file(path: Path, cleanup: ExitStack) -> Reader:
    def scratch(name: str) -> Path:
        return Path(cleanup.enter_context(TemporaryDirectory(prefix="terdnet_")), name)

    if path.suffix == ".zstd":
        with zstandard.open(path) as packed, (path := scratch(path.stem)).open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
    fault = "its recording did not end"
    if not _has_unmerged_log(path):
        try:
            return cleanup.enter_context((rosbag1 if is_ros1(path) else rosbag2).Reader(path))
        except Exception as error:  # Each storage and compression library has errors of its own.
            fault = str(error).rstrip(".")
    if not (count := salvage(path, rescued := scratch("rescued.mcap"))):
        raise InputError(f"no message in it can be read ({fault})")
    _LOG.warning(
        "%s is cut off or damaged (%s). Its first %d messages are used.", path, fault, count
    )
    return cleanup.enter_context(rosbag2.Reader(rescued))


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return sorted(p for p in folder.glob("[!.]*") if p.name.endswith(suffixes) and p.is_file())


def _has_unmerged_log(path: Path) -> bool:
    """rosbags would pass over the messages that are only in SQLite's write-ahead log."""
    log = path.with_name(path.name + "-wal")
    return log.exists() and log.stat().st_size > 0
