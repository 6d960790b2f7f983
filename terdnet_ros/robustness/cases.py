"""The pairs that the test perturbs: from folders of images, or from a bag and its map."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np

from terdnet_ros.alignment.view import View
from terdnet_ros.errors import InputError
from terdnet_ros.frames import Array, Frame, Match, size_of
from terdnet_ros.image_files import read_rgb
from terdnet_ros.mapping.chooser import KeyframeChooser
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.mapping.recorder import Recorder
from terdnet_ros.patrol import find_keyframes
from terdnet_ros.robustness.settings import RobustnessConfig
from terdnet_ros.sources.bag import Bag
from terdnet_ros.sources.bag_files import is_bag_folder, is_ros1
from terdnet_ros.sources.bag_frames import bag_frames
from terdnet_ros.sources.bag_topics import given_topic, with_topics_of
from terdnet_ros.sources.datasets import for_scoring, labelled_sets
from terdnet_ros.sources.messages import IMAGE_TYPES
from terdnet_ros.sources.route_bag import TRUTH
from terdnet_ros.sources.truth import TruthTopic

Item = TypeVar("Item")
_FRAMES_OF_A_BAG = 8


@dataclass(frozen=True, eq=False)
class Case:
    set_name: str
    t0: Frame
    t1: Frame
    truth: Array | None = None  # None: score agreement with the unperturbed mask.
    ignore: Array | None = None


def load_cases(config: RobustnessConfig) -> Iterator[Case]:
    """Where any case has a true change, those without one are left out: they have no F1."""
    path = config.dataset
    if path is None:
        raise InputError("Give the bag that belongs to this map as dataset.")
    if not path.exists():
        raise InputError(f"There is no bag or folder of pairs at {path}.")
    # Pairs lie in subfolders, perhaps beside the ROS 1 bag that they were taken from.
    is_split_ros1 = is_ros1(path) and not any(p.is_dir() for p in path.glob("[!.]*"))
    is_bag = path.is_file() or is_bag_folder(path) or is_split_ros1
    if config.map_path and not is_bag:
        raise InputError(f"{path} is not a bag, so it cannot be tested against a map.")
    cases = _of_bag(path, config) if is_bag else _of_pairs(path, config)
    # Reading the first now refuses bad input before a model is loaded or a result is replaced.
    return chain([next(cases)], cases)


def _of_pairs(root: Path, config: RobustnessConfig) -> Iterator[Case]:
    found = labelled_sets(root, need_masks=False, polarity=config.polarity or None)
    sets = for_scoring(found, None, None)
    pairs = [(name, pair) for name, in_set in sets.items() for pair in in_set]
    changed = [(name, pair) for name, pair in pairs if pair.masks and pair.truth().any()]
    for name, pair in _spread(changed or pairs, config.cases or len(pairs)):
        t0, t1 = (Frame(0, read_rgb(path), np.eye(4)) for path in (pair.t0, pair.t1))
        size = size_of(t1.image)
        truth, ignore = (pair.truth(size), pair.ignored(size)) if changed else (None, None)
        yield Case(name, t0, t1, truth, ignore)


def _of_bag(path: Path, config: RobustnessConfig) -> Iterator[Case]:
    with Bag(path) as bag:
        config = with_topics_of(bag, config)
        truth_topic = given_topic(config.truth, "truth", bag.topics(*IMAGE_TYPES)) or TRUTH
        truths = TruthTopic(bag, truth_topic)
        stamps = [frame.stamp for frame, _, _ in _revisits(bag, config)]
        if not stamps:
            raise InputError(
                f"No frame of {path} is near a keyframe. Give the map of its route, "
                "or a bag that passes some place twice."
            )
        changed = [index for index, stamp in enumerate(stamps) if truths.shows_change(stamp)]
        chosen = _spread(changed or range(len(stamps)), config.cases or _FRAMES_OF_A_BAG)
        revisits = islice(_revisits(bag, config), chosen[-1] + 1)
        for index, (frame, keyframes, matches) in enumerate(revisits):
            if index in chosen:
                match = KeyframeChooser(keyframes).choose(View.of_frame(frame), matches)
                truth = truths.at(frame.stamp, size_of(frame.image)) if changed else None
                yield Case(path.name, keyframes.store.load(match.keyframe_id), frame, truth)


def _revisits(
    bag: Bag, config: RobustnessConfig
) -> Iterator[tuple[Frame, KeyframeMap, list[Match]]]:
    """Each frame that has keyframes in reach, in the user's map or in one made on the way."""
    with TemporaryDirectory() as scratch:
        mode = "detect" if config.map_path else "auto"
        own = config.model_copy(update={"mode": mode, "map_path": config.map_path or Path(scratch)})
        with closing(KeyframeMap(own)) as keyframes:
            recorder = Recorder(keyframes, own)
            for frame in bag_frames(bag, own):
                if isinstance(frame, Frame):
                    found = find_keyframes(keyframes, frame, mode)
                    if not found:
                        recorder.record(frame)
                    elif isinstance(found, list):
                        yield frame, keyframes, found


def _spread(items: Sequence[Item], count: int) -> list[Item]:
    count = min(count, len(items))
    return [items[int((index + 0.5) * len(items) / count)] for index in range(count)]
