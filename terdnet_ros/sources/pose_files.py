"""Text files of poses in TUM's or KITTI's format, and of intrinsics."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from terdnet_ros.errors import InputError
from terdnet_ros.frames import NANOSECONDS, Array
from terdnet_ros.mapping.trajectory import Sample

_TUM, _KITTI, _KITTI_WITH_LAST_ROW = 8, 12, 16
_KITTI_PERIOD = NANOSECONDS // 10
_LATEST = 9e9  # Seconds that a 64-bit count of nanoseconds holds.
_HEADING = re.compile(r"(?:q|quat\w*|orientation|rotation)[._]?([xyzw])\b", re.IGNORECASE)


def read_poses(path: Path) -> tuple[list[Sample], bool]:
    """The camera's poses, and whether the file gave their times. KITTI's are put at 10 Hz."""
    table = read_numbers(path)
    if table.shape[1] == _TUM:
        if _quaternion_order(path) == "wxyz":
            table[:, 4:] = np.roll(table[:, 4:], -1, axis=1)
        if not np.all(np.abs(table[:, 0]) < _LATEST):
            raise InputError(f"In {path}, the first number of a line must be a time in seconds.")
        return [
            Sample(as_stamp(row[0]), tuple(row[1:4]), tuple(row[4:])) for row in table.tolist()
        ], True
    if table.shape[1] not in (_KITTI, _KITTI_WITH_LAST_ROW):
        raise InputError(
            f"{path} has {table.shape[1]} numbers a line. TUM poses have 8 "
            "(time x y z qx qy qz qw) and KITTI's have 12 (a 3x4 matrix by rows)."
        )
    matrices = table[:, :_KITTI].reshape(-1, 3, 4)
    turns = matrices[..., :3]
    with np.errstate(all="ignore"):
        is_turn = np.abs(turns @ turns.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2)) < 0.05
        is_turn &= np.linalg.det(turns) > 0
    if not is_turn.all():
        raise InputError(f"In {path}, pose {np.argmin(is_turn) + 1} holds no rotation matrix.")
    rows = zip(
        matrices[..., 3].tolist(), Rotation.from_matrix(turns).as_quat().tolist(), strict=True
    )
    return [Sample(i * _KITTI_PERIOD, tuple(p), tuple(q)) for i, (p, q) in enumerate(rows)], False


def read_intrinsics(path: Path) -> Array:
    """K from `fx fy cx cy`, a 3x3 matrix, or the first camera of KITTI's calib.txt."""
    table = read_numbers(path)
    if table.size == 4:
        fx, fy, cx, cy = table.ravel()
        table = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    elif table.shape[1] == _KITTI:
        table = table[0].reshape(3, 4)[:, :3]
    if table.size != 9 or not np.isfinite(table).all() or table.ravel()[::4].min() <= 0:
        raise InputError(f"{path} must hold 'fx fy cx cy', a 3x3 matrix, or KITTI's calibration.")
    return table.reshape(3, 3)


def as_stamp(seconds: float) -> int:
    # A float holds a date to about a microsecond.
    return round(seconds * 1e6) * 1000


def read_numbers(path: Path) -> Array:
    rows: list[list[float]] = []
    for number, line in enumerate(_lines(path), start=1):
        if not rows and _HEADING.search(line):
            continue
        if ";" in line:  # From a spreadsheet whose decimal mark may be the comma.
            line = re.sub(r"(?<=\d),(?=\d)", ".", line)
        if words := re.findall(r'[^\s,;"]+', re.sub(r"^\w+:|#.*", "", line)):
            try:
                rows.append([float(word) for word in words])
            except ValueError as error:
                raise InputError(
                    f"In {path}, line {number}: {error}. A comment starts with #."
                ) from error
            if len(words) != len(rows[0]):
                raise InputError(
                    f"In {path}, line {number} has {len(words)} numbers, not {len(rows[0])}."
                )
    if not rows:
        raise InputError(f"{path} holds no numbers.")
    return np.array(rows)


def _quaternion_order(path: Path) -> str:
    """As a heading or a comment gives it."""
    return "".join(next(filter(None, map(_HEADING.findall, _lines(path))), [])).lower()


def _lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from file
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path} as UTF-8 text: {error}") from error
