"""A folder of images with a file of poses, as a route."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from pathlib import Path

from terdnet_ros.errors import InputError, NoPoseError
from terdnet_ros.frames import NANOSECONDS, Camera, Frame, Result, Status, size_of
from terdnet_ros.image_files import find_images, read_rgb
from terdnet_ros.mapping.trajectory import Trajectory
from terdnet_ros.sources import changesim
from terdnet_ros.sources.pose_columns import TIME_UNITS
from terdnet_ros.sources.pose_files import as_stamp, read_intrinsics, read_poses, unit_of_date

_IMAGE_FOLDERS = ("rgb", "image_2", "image_0", "image_l", "images", ".")
_POSE_FILES = ("groundtruth.txt", "poses.txt", "groundtruth.csv", "poses.csv")
_INTRINSICS_FILES = ("K*.txt", "*intrinsics*.txt", "calib.txt")


def images_of(folder: Path) -> list[Path]:
    """In the order of the numbers in their names."""
    found = next(filter(None, (find_images(folder / name) for name in _IMAGE_FOLDERS)), [])
    return sorted(found, key=lambda path: [*map(float, re.findall(r"\d+(?:\.\d+)?", path.stem))])


class ImageRoute:
    """Images that are named for their time get interpolated poses. Others get one line each."""

    def __init__(
        self, folder: Path, poses: Path | None, intrinsics: Path | None, max_gap: float
    ) -> None:
        paths, poses = images_of(folder), poses or _first_of(folder, _POSE_FILES)
        if not paths:
            raise InputError(f"There is no image in {folder}.")
        poses = poses or changesim.pose_folder_of(folder)
        if poses is None:
            raise InputError(f"{folder} has no {' or '.join(_POSE_FILES[:2])}; give --poses.")
        intrinsics = intrinsics or _first_of(folder, _INTRINSICS_FILES)
        self._K = read_intrinsics(intrinsics) if intrinsics else None
        self._name, self._max_gap = f"the pose in {poses.name}", max_gap
        if poses.is_dir():
            samples, is_timed = changesim.read_pose_folder(poses, paths), False
            if self._K is None:
                self._K = changesim.intrinsics_for(*size_of(read_rgb(paths[0])))
        else:
            samples, is_timed = read_poses(poses)
        self._samples = sorted(samples, key=lambda sample: sample.stamp)
        stamps = _stamps_in_names(paths) if is_timed else None
        is_one_each = len(paths) == len({sample.stamp for sample in samples})
        if is_timed and not (stamps or is_one_each):
            stamps = _dates_in_names(paths)
        if stamps is None and not is_one_each:
            raise InputError(
                f"{poses} has {len(samples)} poses for {len(paths)} images. Give each image a pose "
                "with a time of its own or, with TUM poses, name each for its time."
            )
        self.paths = dict(zip(stamps or [s.stamp for s in samples], paths, strict=False))

    def stamps(self, start: float, end: float | None) -> list[int]:
        first = min(self.paths)
        seconds = {stamp: (stamp - first) / NANOSECONDS for stamp in self.paths}
        return sorted(
            stamp for stamp, at in seconds.items() if at >= start and (end is None or at < end)
        )

    def frames(self, stamps: Sequence[int]) -> Iterator[Frame | Result]:
        trajectory, fed = Trajectory(self._name, self._max_gap), 0
        for stamp in stamps:
            # Two samples beyond the image tell a long step from a jump.
            needed = bisect_left(self._samples, stamp, key=lambda sample: sample.stamp) + 2
            for sample in self._samples[fed:needed]:
                trajectory.add(sample)
            fed = needed
            try:
                pose, image = trajectory.at(stamp, final=True), read_rgb(self.paths[stamp])
            except NoPoseError as error:
                yield Result(stamp, Status.NO_POSE, str(error))
            except InputError as error:
                yield Result(stamp, Status.UNUSABLE_IMAGE, str(error))
            else:
                yield Frame(
                    stamp,
                    image,
                    pose,
                    None if self._K is None else Camera(*size_of(image), self._K),
                )


def _first_of(folder: Path, patterns: Sequence[str]) -> Path | None:
    for pattern in patterns:
        if len(found := sorted(folder.glob(pattern))) > 1:
            raise InputError(f"Choose --intrinsics from: {', '.join(map(str, found))}.")
        if found:
            return found[0]
    return None


def _stamps_in_names(paths: Sequence[Path]) -> list[int] | None:
    """Whole numbers merely count the images."""
    if not all(re.fullmatch(r"\d{1,10}\.\d+", path.stem) for path in paths):
        return None
    return [as_stamp(float(path.stem)) for path in paths]


def _dates_in_names(paths: Sequence[Path]) -> list[int] | None:
    """Such as EuRoC's, in nanoseconds."""
    counts = [int(path.stem) if path.stem.isdecimal() else 0 for path in paths]
    ticks = [TIME_UNITS.get(unit_of_date(count), 0) for count in counts]
    return [count * tick for count, tick in zip(counts, ticks, strict=True)] if all(ticks) else None
