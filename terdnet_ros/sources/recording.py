"""A bag or a folder of images, opened as one kind of thing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from terdnet_ros.config import Config
from terdnet_ros.errors import InputError
from terdnet_ros.files import expanded
from terdnet_ros.frames import Frame, Result
from terdnet_ros.sources.bag import Bag
from terdnet_ros.sources.bag_files import is_bag_folder
from terdnet_ros.sources.bag_frames import bag_frames
from terdnet_ros.sources.bag_topics import given_topic, with_topics_of
from terdnet_ros.sources.image_route import ImageRoute, images_of
from terdnet_ros.sources.messages import IMAGE_TYPES, frame_of
from terdnet_ros.sources.route_bag import CAMERA_FRAME
from terdnet_ros.sources.truth import Truth, TruthFolder, TruthTopic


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
    if poses or (not is_bag_folder(path) and images_of(path)):
        route = ImageRoute(path, poses, intrinsics, config.max_pose_gap)
        stamps, stems = route.stamps(*span), {stamp: p.stem for stamp, p in route.paths.items()}
        masks = TruthFolder(expanded(truth), stems) if truth else None
        yield Recording(config, route.frames(stamps), len(stamps), masks, CAMERA_FRAME)
        return
    if intrinsics:
        raise InputError("--intrinsics is for a folder of images. A bag has its CameraInfo.")
    with Bag(path) as bag:
        config, (first, last) = with_topics_of(bag, config), bag.span(*span)
        count = round(
            bag.count(config.image_topic) * max(last - first, 0) / max(bag.end - bag.start, 1)
        )
        camera = frame_of(bag.first(config.image_topic))
        yield Recording(config, bag_frames(bag, config, *span), count, truth_of(bag, truth), camera)


def truth_of(bag: Bag, name: str) -> Truth | None:
    if not name:
        return None
    if (folder := expanded(name)).is_dir():
        return TruthFolder(folder, {})
    return TruthTopic(bag, given_topic(name, "truth", bag.topics(*IMAGE_TYPES)))
