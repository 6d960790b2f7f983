"""Times each command on a small input, and on one ten times as large."""

import json
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
import yaml

from revisit import crowd
from terdnet_ros.cli.output import print_table
from terdnet_ros.config import Config, ModelConfig
from terdnet_ros.evaluation.benchmark import peak_megabytes
from terdnet_ros.frames import Frame
from terdnet_ros.image_files import write_image
from terdnet_ros.runtime.loading import load_engine
from terdnet_ros.settings_file import read_settings
from terdnet_ros.sources.recording import open_recording

_COMMAND = str(Path(sys.executable).with_name("terdnet"))
_RECIPE = Path(__file__).parent.parent / "config" / "train_terdnet_fast.yaml"
Job = tuple[str, str, str]  # A name, its input in words, and the command's arguments.


def main(
    skip: Annotated[list[str] | None, typer.Option(help="adapt or train, which are slow.")] = None,
) -> None:
    load_engine(ModelConfig())  # So that no command compiles it.
    rows: dict[str, list[object]] = defaultdict(list)
    for times in (1, 10):
        with TemporaryDirectory() as folder:
            for name, amount, arguments in _jobs(Path(folder), times):
                if name not in (skip or ()):
                    rows[name] += [amount, *_run(arguments, folder)]
    print_table(("", *("input", "s", "MB") * 2), [(name, *row) for name, row in rows.items()])


def _jobs(folder: Path, times: int) -> Iterator[Job]:
    """Each needs what those before it have written."""
    yield "simulate", f"{0.5 / times} m steps", f"simulate bag --step {0.5 / times}"
    split = json.loads((folder / "bag/truth.json").read_text())["second_lap_starts"]
    frames = f"{_write_pairs(folder, split, 4 * times)} frames"
    yield "map build", frames, f"map build bag --map map --end {split} --keyframe-distance 0.01"
    yield "patrol", frames, f"patrol bag --map map --start {split} --out run"
    yield "detect", f"{4 * times} pairs", "detect pairs/t0 pairs/t1 --out masks"
    yield "eval", f"{4 * times} pairs", "eval pairs --out scores"
    yield "robustness", f"{4 * times} pairs", "robustness pairs --out robust --min-retention 0"
    yield "adapt", frames, "adapt --map map --out site.safetensors"
    recipe = {name: read_settings(_RECIPE)[name] for name in ("architecture", "scene_tokens")}
    recipe |= {"scenes": 10 * times, "steps": 20 * times, "validation_scenes": 2}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    yield "train", f"{20 * times} steps", "train . --recipe recipe.yaml --out new.safetensors"
    crowd(folder / "map", 10_000 * times)
    for edit in ("info", "accept 1 --run run", "ignore --box 0 0 0 1 1 1", "prune", "undo"):
        yield f"map {edit.split()[0]}", f"{10_000 * times} keyframes", f"map {edit} --map map"
    yield "map prune --purge", f"{10_000 * times} keyframes", "map prune --purge --map map"


def _write_pairs(folder: Path, split: float, count: int) -> int:
    """Gives the frames of a lap."""
    for name, span in (("t0", (0, split)), ("t1", (split, None))):
        with open_recording(folder / "bag", Config(depth_topic="none"), span) as recording:
            lap = [frame.image for frame in recording.frames if isinstance(frame, Frame)]
        for number, image in enumerate(lap[:: len(lap) // count][:count]):
            write_image(folder / f"pairs/{name}/{number}.png", image)
            write_image(folder / f"pairs/mask/{number}.png", 0 * image)
            write_image(folder / f"photos/{number}.png", image)
    return len(lap)


def _run(arguments: str, folder: str) -> tuple[float, int]:
    """Seconds, and peak megabytes."""
    command, start = [_COMMAND, *arguments.split()], time.time()
    with subprocess.Popen(command, cwd=folder, stdout=sys.stderr) as process:
        peak = 0.0
        while process.poll() is None:
            with suppress(IndexError):  # It has just ended.
                peak = peak_megabytes(process.pid)
            time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"terdnet {arguments} failed.")
    return time.time() - start, round(peak)


if __name__ == "__main__":
    typer.run(main)
