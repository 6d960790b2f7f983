"""Maps the even frames of an unchanged real route, replays the odd ones, and counts the flags."""

from pathlib import Path

import numpy as np
import typer

from revisit import lap_engine, revisit
from route_folders import read_route
from terdnet_ros.config import ModelConfig


def main(route: Path, model: str = ModelConfig().model) -> None:
    frames, engine = read_route(route), lap_engine(ModelConfig(model=model))
    for alignment in ("parallax", "homography"):
        changes = revisit(engine, frames[::2], frames[1::2], alignment)
        compared = np.mean([change.valid.any() for change in changes])
        valid = np.mean([change.valid_fraction for change in changes])
        flagged = np.mean([change.changed_fraction for change in changes])
        print(f"{alignment}: {compared:.0%} compared, {valid:.1%} valid, {flagged:.4%} flagged")


if __name__ == "__main__":
    typer.run(main)
