"""A folder of images, with a file of poses or without, as a route."""

import logging
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from terdnet_ros.errors import InputError, NoPoseError
from terdnet_ros.frames import (
    NANOSECONDS,
    NO_POSE,
    Array,
    Camera,
    Frame,
    Result,
    Status,
    image_size,
)
from terdnet_ros.geometry.poses import are_rigid
from terdnet_ros.images import find_images, read_rgb
from terdnet_ros.inputs.pose_files import (
    TIME_UNITS,
    as_stamp,
    read_intrinsics,
    read_numbers,
    read_poses,
    unit_of_date,
)
from terdnet_ros.inputs.tf import Sample, Trajectory

_LOG = logging.getLogger(__name__)
_PERIOD, _PHOTO_PERIOD = NANOSECONDS // 10, NANOSECONDS // 2  # For files that have no times.
# Its world and its camera have x forward, y right and z down.
_Z_UP = Rotation.from_euler("x", 180, degrees=True)
_OPTICAL = Rotation.from_matrix([[0, 0, 1], [1, 0, 0], [0, 1, 0]])

_IMAGE_FOLDERS = ("rgb", "image_2", "image_0", "image_l", "images", ".")
_SEVEN_SCENES = ".color"  # NAME.color.png, beside NAME.depth.png and NAME.pose.txt.
_POSE_FILES = ("groundtruth.txt", "poses.txt", "groundtruth.csv", "poses.csv")
_INTRINSICS_FILES = ("K*.txt", "*intrinsics*.txt", "calib.txt")


def find_pose_folder(folder: Path) -> Path | None:
    """Each t0 image is the one that was taken nearest to the t1 pose of its number."""
    whole = folder.resolve()
    poses = (whole.parent if whole.name == "t0" else whole) / "pose"
    return poses if poses.is_dir() and (folder / "rgb").is_dir() else None


def read_pose_folder(folder: Path, images: Sequence[Path]) -> list[Sample]:
    samples = []
    for number, image in enumerate(images):
        row = read_numbers(path := folder / f"{image.stem}.txt").ravel()
        if len(row) != 7 or not (np.isfinite(row).all() and row[3:].any()):
            raise InputError(f"{path} must hold one pose: x y z qx qy qz qw.")
        turn = (_Z_UP * Rotation.from_quat(row[3:]) * _OPTICAL).as_quat()
        samples.append(Sample(number * _PERIOD, tuple(_Z_UP.apply(row[:3])), tuple(turn)))
    return samples


def _read_matrix(image: Path, stamp: int) -> Sample:
    pose = read_numbers(path := image.with_name(f"{Path(image.stem).stem}.pose.txt"))
    if pose.shape != (4, 4) or not are_rigid(pose[None])[0]:
        raise InputError(f"{path} must hold one pose, as a 4x4 matrix.")
    return Sample(stamp, tuple(pose[:3, 3]), tuple(Rotation.from_matrix(pose[:3, :3]).as_quat()))


def intrinsics_for(width: int, height: int) -> Array:
    """It sees 90 degrees from side to side."""
    return np.array([[width / 2, 0, width / 2], [0, width / 2, height / 2], [0, 0, 1]])


def find_route_images(folder: Path) -> list[Path]:
    """In the order of the numbers in their names."""
    found = next(filter(None, (find_images(folder / name) for name in _IMAGE_FOLDERS)), [])
    found = [path for path in found if _SEVEN_SCENES in path.suffixes] or found
    return sorted(found, key=lambda path: [*map(float, re.findall(r"\d+(?:\.\d+)?", path.stem))])


class ImageRoute:
    """Images that are named for their time get interpolated poses. Others get one line each."""

    def __init__(
        self,
        folder: Path,
        poses: Path | None,
        intrinsics: Path | None,
        max_gap: float,
        *,
        use_pose: bool = True,
    ) -> None:
        paths, poses = find_route_images(folder), poses or _first_of(folder, _POSE_FILES)
        if not paths:
            raise InputError(f"There is no image in {folder}.")
        is_seven_scenes = not poses and _SEVEN_SCENES in paths[0].suffixes
        poses = folder if is_seven_scenes else poses or find_pose_folder(folder)
        intrinsics = intrinsics or _first_of(folder, _INTRINSICS_FILES)
        self._K = read_intrinsics(intrinsics) if intrinsics else None
        self._samples: list[Sample] = []
        self._name, self._max_gap = f"the pose in {(poses or folder).name}", max_gap
        self.has_poses = use_pose and poses is not None
        if poses is None or not use_pose:
            _LOG.log(
                logging.INFO if use_pose else logging.DEBUG,
                "%s has no %s, so its places are found by their looks.",
                folder,
                " or ".join(_POSE_FILES[:2]),
            )
            times = _stamps_in_names(paths) or _dates_in_names(paths) or count(0, _PHOTO_PERIOD)
            self.paths = dict(zip(times, paths, strict=False))
            return
        if is_seven_scenes:
            samples, is_timed = [*map(_read_matrix, paths, count(0, _PERIOD))], False
        elif poses.is_dir():
            samples, is_timed = read_pose_folder(poses, paths), False
            if self._K is None:
                self._K = intrinsics_for(*image_size(read_rgb(paths[0])))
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
                pose = trajectory.at(stamp, final=True) if self.has_poses else NO_POSE
                image = read_rgb(self.paths[stamp])
            except NoPoseError as error:
                yield Result(stamp, Status.NO_POSE, str(error))
            except InputError as error:
                yield Result(stamp, Status.UNUSABLE_IMAGE, str(error))
            else:
                yield Frame(
                    stamp,
                    image,
                    pose,
                    None if self._K is None else Camera(*image_size(image), self._K),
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
    ticks = [TIME_UNITS.get(unit_of_date(own), 0) for own in counts]
    return [own * tick for own, tick in zip(counts, ticks, strict=True)] if all(ticks) else None
