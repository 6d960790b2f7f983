"""The folder that a replayed patrol leaves behind."""

import json
import re
from pathlib import Path

import yaml

from terdnet_ros.config import Config
from terdnet_ros.errors import InputError
from terdnet_ros.frames import Result
from terdnet_ros.sources.image_files import write_image


class RunLog:
    """Writes `config.yaml`, `frames.jsonl`, `masks/<stamp>.png` and `valid/<stamp>.png`."""

    def __init__(self, folder: Path, config: Config) -> None:
        self._folder = folder
        self._frames = folder / "frames.jsonl"
        if (folder / "config.yaml").exists() and not self._frames.exists():
            raise InputError(f"{folder} has a config.yaml of its own. Choose another --out.")
        for name in ("masks", "valid"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        self._remove_earlier_run()
        self._frames.write_text("")
        (folder / "config.yaml").write_text(yaml.safe_dump(config.plain()))

    def add(self, result: Result, seconds: float) -> None:
        record = {"stamp": result.stamp, **result.summary(), "latency": round(seconds, 4)}
        # The line goes first, so that even an interrupted run lists every mask it wrote.
        with self._frames.open("a") as file:
            print(json.dumps(record), file=file)
        if change := result.change:
            write_image(self._folder / "masks" / f"{result.stamp}.png", change.mask)
            write_image(self._folder / "valid" / f"{result.stamp}.png", change.valid)

    def _remove_earlier_run(self) -> None:
        """Its masks would pass for this run's. Only the files that it listed are touched."""
        if self._frames.exists():
            for stamp in re.findall(r'"stamp": (-?\d+)', self._frames.read_text()):
                for name in ("masks", "valid"):
                    (self._folder / name / f"{stamp}.png").unlink(missing_ok=True)
