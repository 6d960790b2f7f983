"""What the misalignment test shows: its settings, pairs and perturbations."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal, TypeVar

import cv2
import numpy as np
from pydantic import BeforeValidator, Field

from terdnet_ros.config import Config, EventConfig, NodeConfig, OptionalPath, UserPath
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.datasets import for_scoring, labelled_sets
from terdnet_ros.frames import Array, Frame, Match, image_size
from terdnet_ros.geometry.view import View
from terdnet_ros.images import read_rgb
from terdnet_ros.inputs.bag import Bag, is_bag_folder, is_ros1
from terdnet_ros.inputs.bag_topics import given_topic, resolve_topics
from terdnet_ros.inputs.messages import IMAGE_TYPES
from terdnet_ros.inputs.recording import TruthTopic, bag_frames
from terdnet_ros.inputs.writing import TRUTH
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.mapping.recorder import Recorder
from terdnet_ros.mapping.retrieval import Retriever
from terdnet_ros.patrol import check_frame

_LARGEST = 300  # Beyond it, a homography's corners may cross.


# The test decides these for itself.
_DECIDED = ("mode", "alignment", *EventConfig.model_fields, *NodeConfig.model_fields)

KINDS = ("translation", "homography")
PAPER_SIDE = 1024

Item = TypeVar("Item")
_FRAMES_OF_A_BAG = 8


def _numbers(value: Any) -> Any:
    return re.findall(r"[^\s,\[\]]+", str(value)) if isinstance(value, str | int) else value


Magnitudes = Annotated[
    tuple[Annotated[int, Field(gt=0, le=_LARGEST)], ...], BeforeValidator(_numbers)
]


class RobustnessConfig(Config):
    dataset: OptionalPath = Field(None, description="A bag, or a folder of pairs.")
    map_path: OptionalPath = Field(  # type: ignore[assignment]
        None, description="The bag's map, which is only read. Empty: the bag's own first lap."
    )
    truth: str = Field("", description="The bag's topic of true masks. Empty: the simulator's.")
    polarity: Literal["", "white", "black"] = Field(
        "", description="What marks change, if the masks leave that in doubt."
    )
    pixels: Magnitudes = Field((50, 100), min_length=1, description="Magnitudes, of 1024.")
    cases: int = Field(
        0, ge=0, description="How many to test, evenly spread. 0: all pairs, or 8 frames of a bag."
    )
    min_retention: float = Field(
        0.9, ge=0, description="The test fails if a perturbation keeps less of the F1 than this."
    )
    out: UserPath = Field(Path("out/robustness"), description="Folder for the results.")


SETTINGS = [name for name in RobustnessConfig.model_fields if name not in _DECIDED]


@dataclass(frozen=True)
class Perturbation:
    """`pixels` are those of the image stretched to the paper's 1024x1024."""

    kind: str = "none"
    pixels: int = 0

    def __str__(self) -> str:
        return f"{self.kind} {self.pixels}" if self.pixels else "unperturbed"

    def homography(self, size: tuple[int, int], seed: int) -> Array:
        """Every corner moves that far: all one way for a translation, else each its own way."""
        angles = np.random.default_rng(seed).uniform(0, 2 * np.pi, 4)
        angles = angles[:1] if self.kind == "translation" else angles
        steps = self.pixels / PAPER_SIDE * np.column_stack([np.cos(angles), np.sin(angles)])
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        source, target = (
            (points * size).astype(np.float32) for points in (corners, corners + steps)
        )
        return cv2.getPerspectiveTransform(source, target)

    def apply(self, image: Array, seed: int) -> tuple[Array, Array]:
        """The moved image, black where it has no pixels, and which of its old pixels remain."""
        if not self.pixels:
            return image, np.ones(image.shape[:2], bool)
        size = image_size(image)
        homography = self.homography(size, seed)
        moved = cv2.warpPerspective(image, homography, size, flags=cv2.INTER_CUBIC)
        whole = np.ones(image.shape[:2], np.uint8)
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        return moved, cv2.warpPerspective(whole, homography, size, flags=flags) > 0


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
    cases = _bag_cases(path, config) if is_bag else _pair_cases(path, config)
    # Reading the first now refuses bad input before a model is loaded or a result is replaced.
    return chain([next(cases)], cases)


def _pair_cases(root: Path, config: RobustnessConfig) -> Iterator[Case]:
    found = labelled_sets(root, need_masks=False, polarity=config.polarity or None)
    sets = for_scoring(found, None, None)
    pairs = [(name, pair) for name, in_set in sets.items() for pair in in_set]
    changed = [(name, pair) for name, pair in pairs if pair.masks and pair.truth().any()]
    for name, pair in _spread(changed or pairs, config.cases or len(pairs)):
        t0, t1 = (Frame(0, read_rgb(path), np.eye(4)) for path in (pair.t0, pair.t1))
        size = image_size(t1.image)
        truth, ignore = (pair.truth(size), pair.ignored(size)) if changed else (None, None)
        yield Case(name, t0, t1, truth, ignore)


def _bag_cases(path: Path, config: RobustnessConfig) -> Iterator[Case]:
    with Bag(path) as bag:
        config = resolve_topics(bag, config)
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
        for index, (frame, retriever, matches) in enumerate(revisits):
            if index in chosen:
                match = retriever.rank(View.from_frame(frame), matches)[0]
                truth = truths.at(frame.stamp, image_size(frame.image)) if changed else None
                yield Case(path.name, retriever.map.load(match.keyframe_id), frame, truth)


def _revisits(bag: Bag, config: RobustnessConfig) -> Iterator[tuple[Frame, Retriever, list[Match]]]:
    """Each frame that has keyframes in reach, in the user's map or in one made on the way."""
    with TemporaryDirectory() as scratch:
        mode = "detect" if config.map_path else "auto"
        own = config.model_copy(update={"mode": mode, "map_path": config.map_path or Path(scratch)})
        with closing(KeyframeMap(own)) as keyframes:
            retriever = Retriever(keyframes, own)
            recorder = Recorder(keyframes, retriever.visit, own)
            for frame in bag_frames(bag, own):
                if isinstance(frame, Frame) and not check_frame(frame):
                    if matches := retriever.find(frame):
                        yield frame, retriever, matches
                    elif own.records:
                        recorder.record(frame)


def _spread(items: Sequence[Item], count: int) -> list[Item]:
    count = min(count, len(items))
    return [items[int((index + 0.5) * len(items) / count)] for index in range(count)]
