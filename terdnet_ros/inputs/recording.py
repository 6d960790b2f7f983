"""A bag, a video or a folder of images as frames, with its true masks if there are any."""

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from terdnet_ros.config import Config, InputConfig
from terdnet_ros.errors import InputError
from terdnet_ros.files import expanded
from terdnet_ros.frames import NANOSECONDS, Array, Frame, Result
from terdnet_ros.inputs.bag import Bag, is_bag_folder
from terdnet_ros.inputs.bag_topics import given_topic, resolve_topics
from terdnet_ros.inputs.image_route import ImageRoute, find_route_images
from terdnet_ros.inputs.messages import (
    IMAGE_TYPES,
    Message,
    decode_image,
    read_frame_id,
    read_stamp,
)
from terdnet_ros.inputs.pairs import as_mask, images_by_stem, read_mask
from terdnet_ros.inputs.synchroniser import Synchroniser
from terdnet_ros.inputs.tf import LONGEST_CORRECTION_GAP
from terdnet_ros.inputs.video import is_video_file, open_video
from terdnet_ros.inputs.writing import CAMERA_FRAME

TF_LEAD = 2 * LONGEST_CORRECTION_GAP  # Before the first image, for a slow localiser's last two.


class Truth(Protocol):
    def at(self, stamp: int, size: tuple[int, int] | None = None) -> Array | None:
        """bool at the given (width, height) or its own; None if that frame has no mask."""


class TruthTopic:
    """A mask has the stamp of its image."""

    def __init__(self, bag: Bag, topic: str) -> None:
        self._bag, self._topic = bag, topic
        self._times = {read_stamp(mask): time for _, time, mask in bag.messages([topic])}

    def at(self, stamp: int, size: tuple[int, int] | None = None) -> Array | None:
        if (time := self._times.get(stamp)) is None:
            return None
        recorded = self._bag.messages([self._topic], time, time + 1)
        mask = next(message for _, _, message in recorded if read_stamp(message) == stamp)
        return as_mask(decode_image(mask), size, is_lossy="jp" in getattr(mask, "format", ""))

    def shows_change(self, stamp: int) -> bool:
        return (mask := self.at(stamp)) is not None and bool(mask.any())


class TruthFolder:
    """A mask is named for its image's stamp in nanoseconds, or like its image's file."""

    def __init__(self, folder: Path, stems: Mapping[int, str]) -> None:
        self._paths, self._stems = images_by_stem(folder), stems
        if not self._paths:
            raise InputError(f"There is no mask in {folder}.")

    def at(self, stamp: int, size: tuple[int, int] | None = None) -> Array | None:
        path = self._paths.get(self._stems.get(stamp, "")) or self._paths.get(str(stamp))
        return read_mask(path, size) if path else None


def input_topics(config: InputConfig) -> set[str]:
    """Those that a patrol reads, but for static TF."""
    pose = {config.tf_topic, config.pose_topic, config.localiser_topic}
    return {
        config.image_topic,
        config.camera_info_topic,
        config.depth_topic,
        config.exclude_topic,
        *pose,
    }


def bag_frames(
    bag: Bag, config: InputConfig, start: float = 0, end: float | None = None, gap: float = 0
) -> Iterator[Frame | Result]:
    """A frame, or the reason why there is none, for each image from `start` to `end` seconds.

    As in the node, an image waits up to `pose_wait` for its pose; here by the bag's clock.
    With a `gap`, only one image in that many seconds is taken.
    """
    synchroniser = Synchroniser(config)
    for _, _, message in bag.messages([config.static_topic]):
        synchroniser.add_transforms(message, static=True)
    if config.camera_info_topic:
        synchroniser.add_camera_info(bag.first(config.camera_info_topic))
    add_moving = partial(synchroniser.add_transforms, static=False)
    handlers: dict[str, Callable[[Message], None]] = {
        config.tf_topic: add_moving,
        config.localiser_topic: synchroniser.add_covariance,
        config.pose_topic: synchroniser.add_pose,
        config.camera_info_topic: synchroniser.add_camera_info,
        config.depth_topic: synchroniser.add_depth,
        config.exclude_topic: synchroniser.add_exclusion,
    }

    def release(now: float) -> Iterator[Frame | Result]:
        return (synchroniser.assemble(own.image, own.depth) for own in synchroniser.release(now))

    margin = int((config.depth_wait + config.max_pose_gap) * NANOSECONDS)
    first, last = bag.span(start, end)
    begin = max(first - margin, 0)
    for _, _, message in bag.messages([config.tf_topic], max(begin - TF_LEAD, 0), begin):
        add_moving(message)
    for topic, time, message in bag.messages(input_topics(config), begin, last + margin):
        yield from release(now := (time - bag.start) / NANOSECONDS)
        if topic != config.image_topic:
            handlers[topic](message)
        elif first <= time < last:
            synchroniser.add_image(message, now)
            first = time + int(gap * NANOSECONDS) if gap else first
    yield from release(math.inf)


@dataclass(frozen=True)
class Recording:
    config: Config  # With the topics that were found.
    frames: Iterator[Frame | Result]
    count: int  # For a part of a bag, an estimate.
    truth: Truth | None
    camera_frame: str


@contextmanager
def open_recording(
    path: Path,
    config: Config,
    span: tuple[float, float | None] = (0, None),
    truth: str = "",
    poses: Path | None = None,
    intrinsics: Path | None = None,
) -> Iterator[Recording]:
    """`span` is in seconds from the start. `truth` names a topic or a folder."""
    without_poses = config.model_copy(update={"use_pose": False})
    if is_video_file(path):
        if poses or intrinsics:
            raise InputError("--poses and --intrinsics are for a folder of images, not a video.")
        with open_video(path) as video, _read_ahead(video.frames(*span)) as frames:
            masks = TruthFolder(expanded(truth), {}) if truth else None
            yield Recording(without_poses, frames, video.count(*span), masks, CAMERA_FRAME)
        return
    if poses or (not is_bag_folder(path) and find_route_images(path)):
        route = ImageRoute(path, poses, intrinsics, config.max_pose_gap, use_pose=config.use_pose)
        config = config if route.has_poses else without_poses
        stamps, stems = route.stamps(*span), {stamp: p.stem for stamp, p in route.paths.items()}
        masks = TruthFolder(expanded(truth), stems) if truth else None
        with _read_ahead(route.frames(stamps)) as frames:
            yield Recording(config, frames, len(stamps), masks, CAMERA_FRAME)
        return
    if intrinsics:
        raise InputError("--intrinsics is for a folder of images. A bag has its CameraInfo.")
    with Bag(path) as bag:
        config, (first, last) = resolve_topics(bag, config), bag.span(*span)
        count = round(
            bag.count(config.image_topic) * max(last - first, 0) / max(bag.end - bag.start, 1)
        )
        camera = read_frame_id(bag.first(config.image_topic))
        yield Recording(
            config, bag_frames(bag, config, *span), count, open_truth(bag, truth), camera
        )


@contextmanager
def _read_ahead(frames: Iterator[Frame | Result]) -> Iterator[Iterator[Frame | Result]]:
    """The next frame is decoded while this one is compared."""

    def one_ahead() -> Iterator[Frame | Result]:
        coming = reader.submit(next, frames, None)
        while frame := coming.result():
            coming = reader.submit(next, frames, None)
            yield frame

    with ThreadPoolExecutor(1) as reader:
        yield one_ahead()


def open_truth(bag: Bag, name: str) -> Truth | None:
    if not name:
        return None
    if (folder := expanded(name)).is_dir():
        return TruthFolder(folder, {})
    return TruthTopic(bag, given_topic(name, "truth", bag.topics(*IMAGE_TYPES)))
