"""terdnet map and terdnet patrol."""

import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from terdnet_ros.cli.options import with_settings
from terdnet_ros.cli.output import progress
from terdnet_ros.config import Config, InputConfig, MapConfig, ModelConfig
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.run_log import RunLog
from terdnet_ros.frames import Frame, Status
from terdnet_ros.mapping.keyframe_map import holds_for_one_run
from terdnet_ros.mapping.store import KeyframeStore
from terdnet_ros.patrol import Patrol
from terdnet_ros.sources.bag import Bag
from terdnet_ros.sources.bag_frames import bag_frames
from terdnet_ros.sources.bag_topics import with_topics_of

BagPath = Annotated[Path, typer.Argument(help="A ROS 1 or ROS 2 bag.")]
Start = Annotated[float, typer.Option(min=0, help="Skip this many seconds of the bag.")]
End = Annotated[float | None, typer.Option(min=0, help="Stop this many seconds into the bag.")]
_ROUTE_SETTINGS = [*(n for n in MapConfig.model_fields if n != "mode"), *InputConfig.model_fields]


@with_settings(_ROUTE_SETTINGS)
def build(bag: BagPath, config: Config, start: Start = 0, end: End = None) -> None:
    """Record a bag's keyframes. An existing map keeps its own and gains the new places."""
    _replay(bag, config.model_copy(update={"mode": "map"}), start, end, None)


@with_settings([*_ROUTE_SETTINGS, *ModelConfig.model_fields])
def patrol(
    bag: BagPath,
    out: Annotated[Path, typer.Option(help="Folder for the masks and the log of frames.")],
    config: Config,
    start: Start = 0,
    end: End = None,
) -> None:
    """Compare every frame of a bag with a map, which is only read."""
    _replay(bag, config.model_copy(update={"mode": "detect"}), start, end, out)


@with_settings(["map_path"])
def info(config: Config) -> None:
    """Describe a map."""
    store = KeyframeStore(config.map_path)
    ids, poses = store.poses()
    store.close()
    print(f"{store.folder}: {len(ids)} keyframes, {store.path.stat().st_size / 1e6:.1f} MB")
    print(f"frame: {store.map_frame}" + " (one run only)" * holds_for_one_run(store.map_frame))
    if ids:
        print("extent: {:.1f} x {:.1f} x {:.1f} m".format(*np.ptp(poses[:, :3, 3], axis=0)))


def _replay(path: Path, config: Config, start: float, end: float | None, out: Path | None) -> None:
    counts: Counter[Status] = Counter()
    reasons: dict[Status, str] = {}
    with Bag(path) as bag:
        config = with_topics_of(bag, config)
        with Patrol(config) as route:
            log = RunLog(out, config) if out else None
            total = bag.count(config.image_topic) if not start and end is None else None
            for frame in progress(bag_frames(bag, config, start, end), "Replaying", total):
                began = time.perf_counter()
                result = route.process(frame) if isinstance(frame, Frame) else frame
                if log:
                    log.add(result, time.perf_counter() - began)
                counts[result.status] += 1
                if not result.status.is_success:
                    reasons[result.status] = f" (last: {result.detail})"
            for status, count in counts.most_common():
                print(f"{status.value}: {count} frames{reasons.get(status, '')}")
            print(f"The map in {config.map_path} has {len(route.map)} keyframes.")
    if not counts:
        raise InputError(f"{path} has no image between --start and --end.")
    if not any(status.is_success for status in counts):
        raise InputError(f"No frame of {path} could be used.")
