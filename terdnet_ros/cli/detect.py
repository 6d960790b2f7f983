"""terdnet detect."""

import logging
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from terdnet_ros.cli.options import with_settings
from terdnet_ros.cli.output import progress
from terdnet_ros.config import Config, ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import InputError, NotAlignedError, UnusableImageError
from terdnet_ros.image_files import read_rgb, write_image
from terdnet_ros.sources.pairs import images_by_stem

_LOG = logging.getLogger(__name__)


@with_settings(ModelConfig.model_fields)
def detect(
    t0: Annotated[Path, typer.Argument(exists=True, help="The earlier image, or a folder.")],
    t1: Annotated[Path, typer.Argument(exists=True, help="The later image, or a folder.")],
    out: Annotated[Path, typer.Option(help="A .png file, or a folder for one mask a pair.")],
    config: Config,
) -> None:
    """Write the change mask of two images, or of two folders matched by stem."""
    jobs = _jobs(t0, t1, out)
    detector = Detector(config)
    compared, unreadable = 0, False
    for before, after, mask in progress(jobs, "Comparing"):
        # An earlier run's files would pass for this one's.
        mask.unlink(missing_ok=True)
        _valid_beside(mask).unlink(missing_ok=True)
        try:
            earlier, later = read_rgb(before), read_rgb(after)
            change = detector.detect(earlier, later)
        except InputError as error:
            unreadable = True
            _LOG.error("%s", error)
        except (NotAlignedError, UnusableImageError) as error:
            _LOG.warning("%s and %s were not compared: %s.", before, after, error)
            write_image(_valid_beside(mask), np.zeros(later.shape[:2], np.uint8))
        else:
            compared += 1
            write_image(mask, change.mask)
            write_image(_valid_beside(mask), change.valid)
            print(
                f"{mask}: {change.changed_fraction:.1%} changed, {change.valid_fraction:.0%} seen"
            )
    if unreadable or not compared:
        raise typer.Exit(1)


def _jobs(t0: Path, t1: Path, out: Path) -> list[tuple[Path, Path, Path]]:
    if t0.is_dir() != t1.is_dir():
        raise InputError("Give two image files or two folders, not one of each.")
    if t0.is_dir():
        earlier, later = images_by_stem(t0), images_by_stem(t1)
        for stem in sorted(earlier.keys() ^ later.keys()):
            _LOG.warning(
                "%s has no partner and was not compared.", earlier.get(stem) or later[stem]
            )
        jobs = [(earlier[s], later[s], out / f"{s}.png") for s in later if s in earlier]
        inputs = [*earlier.values(), *later.values()]
        if not jobs:
            raise InputError(f"No image in {t0} has the same stem as one in {t1}.")
    else:
        if out.is_dir() or not out.suffix:
            out = out / f"{t1.stem}.png"
        if out.suffix.lower() != ".png":
            raise InputError(f"Masks are PNG files; --out must end in .png, not {out.suffix}.")
        jobs, inputs = [(t0, t1, out)], [t0, t1]
    outputs = {path.resolve() for _, _, mask in jobs for path in (mask, _valid_beside(mask))}
    if overwritten := outputs & {path.resolve() for path in inputs}:
        raise InputError(f"--out would overwrite the input {min(overwritten)}.")
    return jobs


def _valid_beside(mask: Path) -> Path:
    return mask.with_name(f"{mask.stem}.valid.png")
