"""The exports that a first start leaves for later ones."""

import hashlib
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from terdnet_ros.config import ModelConfig
from terdnet_ros.errors import ModelError
from terdnet_ros.models.weights_file import path_of, read_spec
from terdnet_ros.runtime.cache import cache_folder, mark_used

_LOG = logging.getLogger(__name__)
_KEPT = 6
_PACKAGE = Path(__file__).parent.parent
_GRAPH_SOURCES = (
    "models/*.py",
    "runtime/export.py",
    "runtime/halves.py",
    "runtime/quantisation.py",
)


def fingerprint_of(config: ModelConfig) -> str:
    """Of the weights, and of the code that makes a network of them."""
    weights = path_of(config.model)
    read_spec(weights)
    digest = hashlib.sha256(weights.read_bytes())
    for source in sorted(path for pattern in _GRAPH_SOURCES for path in _PACKAGE.glob(pattern)):
        digest.update(source.read_bytes())
    if encoder := config.encoder_weights:
        # It is too large to read at each start. Loading says so if it is missing.
        stat = encoder.is_file() and (encoder.stat().st_size, encoder.stat().st_mtime_ns)
        digest.update(repr((encoder.resolve(), stat)).encode())
    return digest.hexdigest()[:32]


@contextmanager
def exporting(folder: Path, config: ModelConfig, *, int8: bool) -> Iterator[Path]:
    """Gives the export to be checked. It then appears as `folder`, whole or not at all."""
    with TemporaryDirectory(prefix=".partial_", dir=folder.parent) as scratch:
        partial = Path(scratch, "export")
        partial.mkdir()
        _export_apart(partial, config, "int8" if int8 else "float32")
        yield partial
        for path in partial.iterdir():
            with path.open("rb") as file:
                os.fsync(file.fileno())
        partial.rename(folder)


def compiled(config: ModelConfig, *, int8: bool, afresh: bool = False) -> Path:
    models = cache_folder("models")
    folder = models / f"{fingerprint_of(config)}-{'int8' if int8 else 'float32'}"
    if afresh:
        shutil.rmtree(folder, ignore_errors=True)
    if not folder.is_dir():
        _LOG.info("Compiling %s into %s. Later starts skip this.", config.model, models)
        try:
            with exporting(folder, config, int8=int8):
                pass
        except OSError as error:
            if not folder.is_dir():  # Or else another process was quicker.
                raise ModelError(
                    f"Cannot compile into {models}: {error}. Set TERDNET_CACHE to another folder."
                ) from error
    mark_used(folder, _KEPT)
    return folder


def _export_apart(folder: Path, config: ModelConfig, precision: str) -> None:
    """In a process of its own, since torch would keep a gigabyte of this one's memory for good."""
    arguments = (folder, fingerprint_of(config), precision, config.model, config.encoder_weights)
    # With -m, a module in the working directory would come before the installed one.
    code = (
        f"import sys; sys.path[:] = {sys.path!r}; import terdnet_ros.runtime.export as e; e.main()"
    )
    ended = subprocess.run(
        [sys.executable, "-c", code, *(str(argument or "") for argument in arguments)],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,  # Ctrl-C reaches only this process, which then ends that one.
    )
    if ended.returncode:
        unexplained = f"Compiling ended with status {ended.returncode}. Is memory short?"
        raise ModelError(ended.stdout.strip() or unexplained)
