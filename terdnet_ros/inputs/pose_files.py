"""Text files of poses in TUM's or KITTI's format, and of intrinsics."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from terdnet_ros.errors import InputError
from terdnet_ros.frames import NANOSECONDS, Array
from terdnet_ros.inputs.tf import Sample

TIME_UNITS = {"seconds": 10**9, "milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}
_TIME_UNIT = re.compile(r"(n|nano|u|µ|μ|micro|m|milli|)(s|secs?|seconds?)")
_PREFIXES = {"n": "nano", "u": "micro", "µ": "micro", "μ": "micro", "m": "milli"}
_METRES = {"mm": 0.001, "cm": 0.01, "m": 1.0, "km": 1000.0, "in": 0.0254, "ft": 0.3048}
_TUM = ("time", "x", "y", "z", "qx", "qy", "qz", "qw")
# A name's words are joined by spaces: EuRoC's q_RS_w is "q rs w", and ROS's pose.position.x too.
_ROLES = {
    "q{}": re.compile(r"(?:.* )?(?:q|quat[a-z]*|orientation|ori|rot|rotation)(?: .*)? ?([xyzw])"),
    "{}": re.compile(r"(?:(?:.* )?(?:p|t|pos|pose|position|trans|translation)(?: .*)? ?)?([xyz])"),
    "time": re.compile(r"t|ts|(?:.* )?(?:time|timestamp|stamp|secs?|seconds)(?: .*)?"),
}
_OTHER_ROTATION = re.compile(r"\b(yaw|q_?0)\b", re.IGNORECASE)

Rows = list[tuple[int, list[str]]]  # Each line's number and cells.
_LOG = logging.getLogger(__name__)
_KITTI, _KITTI_WITH_LAST_ROW = 12, 16
_KITTI_PERIOD = NANOSECONDS // 10
_LATEST = 9e9  # Seconds that a 64-bit count of nanoseconds holds.


class _Name(NamedTuple):
    role: str
    unit: str


@dataclass(frozen=True)
class Columns:
    time: int | None
    position: list[int]
    quaternion: list[int]  # x, y, z, w.
    nanoseconds: int | None = None  # Where a stamp has two columns.
    time_unit: str = ""
    metres: float = 1.0  # For each unit of the position.
    is_named: bool = False  # Whether the heading gave the quaternion's order.


def is_heading(line: str) -> bool:
    return bool(_quaternion_in(_names(line)) or _OTHER_ROTATION.search(line))


def find_columns(heading: str, count: int) -> Columns | None:
    """Of a table with so many. None if it has no quaternion."""
    names = _names(heading)
    quaternion = _quaternion_in(names)
    if not quaternion and _OTHER_ROTATION.search(heading) and count not in (12, 16):
        raise InputError("the rotation must be a quaternion, headed qx, qy, qz and qw in any order")
    if len(names) != count or not quaternion:
        if count != len(_TUM):
            return None
        names = _in_a_sentence(heading)
    elif count == len(_TUM):  # Names that are not understood stand for those that are missing.
        missing = iter([role for role in _TUM if role not in (name.role for name in names)])
        names = [name._replace(role=name.role or next(missing, "")) for name in names]
    roles = [name.role for name in names]
    if missing_roles := [role for role in _TUM[1:] if role not in roles]:
        raise InputError(f"the heading names no {', '.join(missing_roles)}")
    position, turn = ([roles.index(role) for role in part] for part in (_TUM[1:4], _TUM[4:]))
    time, fraction = _time_in(names)
    length = names[position[0]].unit
    if length and length not in _METRES and not length.startswith("met"):
        raise InputError(f"the position is in '{length}', and not in one of {', '.join(_METRES)}")
    time_unit = "" if time is None else names[time].unit
    time_unit = time_unit if time_unit in TIME_UNITS else ""
    metres = _METRES.get(length, 1.0)
    return Columns(time, position, turn, fraction, time_unit, metres, bool(quaternion))


def _in_a_sentence(heading: str) -> list[_Name]:
    """TUM's columns, where a comment may name some of them among other words."""
    names = [name for name in _names(heading) if name.role]
    if sorted(name.role for name in names) == sorted(_TUM):
        return names
    return [_Name(role, "") for role in (*_TUM[:4], *(_quaternion_in(names) or _TUM[4:]))]


def _time_in(names: list[_Name]) -> tuple[int | None, int | None]:
    """The last such column, since `rostopic echo` puts the time of recording before the stamp."""
    times = [i for i, name in enumerate(names) if name.role == "time"]
    if len(times) > 1 and [names[i].unit for i in times[-2:]] == ["seconds", "nanoseconds"]:
        return times[-2], times[-1]
    return times[-1] if times else None, None


def _quaternion_in(names: list[_Name]) -> list[str]:
    roles = list(dict.fromkeys(name.role for name in names if name.role.startswith("q")))
    return roles if len(roles) == 4 else []


def _names(line: str) -> list[_Name]:
    line = line.strip().lstrip("#%")
    # "p_x [m], p_y [m]" has spaces within its cells, and "x[m] y[m]" between them.
    cells = re.split(r"[,;\t]", line)
    if len(cells) < len(_TUM) - 1:
        cells = re.findall(r"[^\s,;\[(]+(?:\s*[\[(][^\s\])]*[\])])?", line)
    return [_name(cell) for cell in cells]


def _name(cell: str) -> _Name:
    text, _, unit = re.sub(r"[\[(]", "[", cell[:200]).partition("[")
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    unit = unit.strip('])" ').lower()
    if words and not unit and (words[-1] in _METRES or _TIME_UNIT.fullmatch(words[-1])):
        unit = words[-1]
        words = words[:-1] or ["time"] * ("sec" in unit)
    if of_time := _TIME_UNIT.fullmatch(unit):
        unit = _PREFIXES.get(of_time[1], of_time[1]) + "seconds"
    for role, pattern in _ROLES.items():
        if found := pattern.fullmatch(" ".join(words)):
            return _Name(role.format(*found.groups()), unit)
    return _Name("", unit)


def read_poses(path: Path) -> tuple[list[Sample], bool]:
    """The camera's poses, and whether the file gave their times. Others are put at 10 Hz."""
    heading, rows = _read_table(path)
    try:
        columns = find_columns(heading, len(rows[0][1]))
    except InputError as error:
        raise InputError(f"In {path}, {error}.") from error
    if columns is None:
        return _kitti_poses(path, _numbers(path, rows)), False
    table = _numbers(path, rows, [*columns.position, *columns.quaternion])
    table[:, :3] *= columns.metres
    stamps = _stamps(path, rows, columns) or [i * _KITTI_PERIOD for i in range(len(rows))]
    poses = zip(stamps, table.tolist(), strict=True)
    samples = [Sample(stamp, tuple(row[:3]), tuple(row[3:])) for stamp, row in poses]
    return samples, columns.time is not None


def _stamps(path: Path, rows: Rows, columns: Columns) -> list[int]:
    if columns.time is None:
        return []
    times = _numbers(path, rows, [columns.time])[:, 0]
    # With no heading, a file in nanoseconds is as likely EuRoC's as not, whose w comes first.
    unit = columns.time_unit or (columns.is_named and unit_of_date(times[0])) or "seconds"
    tick = TIME_UNITS[unit]
    if not np.all(np.abs(times) * tick < _LATEST * NANOSECONDS):
        raise InputError(
            f"In {path}, the times must be in {unit}. For another unit, give a heading such as "
            "'time [ns],x,y,z,qx,qy,qz,qw'."
        )
    if unit != "seconds":
        _LOG.info("The times in %s are taken as %s.", path.name, unit)
    if columns.nanoseconds is not None:
        times += np.nan_to_num(_numbers(path, rows, [columns.nanoseconds])[:, 0]) / tick
    words = [cells[columns.time] for _, cells in rows]
    if tick < NANOSECONDS and all(map(str.isdecimal, words)):
        return [int(word) * tick for word in words]
    return [as_stamp(time * tick / NANOSECONDS) for time in times.tolist()]


def unit_of_date(count: float) -> str:
    """The one in which this is a date between 1973 and 2255, if any."""
    fits = (u for u, tick in TIME_UNITS.items() if 1e8 < count * tick / NANOSECONDS < _LATEST)
    return next(fits, "")


def _kitti_poses(path: Path, table: Array) -> list[Sample]:
    if table.shape[1] not in (_KITTI, _KITTI_WITH_LAST_ROW):
        raise InputError(
            f"{path} has {table.shape[1]} numbers a line. TUM poses have 8 "
            "(time x y z qx qy qz qw) and KITTI's have 12 (a 3x4 matrix by rows). "
            "Other files need a heading with those names."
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
    return [Sample(i * _KITTI_PERIOD, tuple(p), tuple(q)) for i, (p, q) in enumerate(rows)]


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
    return _numbers(path, _read_table(path)[1])


def _read_table(path: Path) -> tuple[str, Rows]:
    """The last line before the numbers that names their columns, and the lines of numbers."""
    heading, rows = "", Rows()
    for number, line in enumerate(_lines(path), start=1):
        if not rows and is_heading(line):
            heading = line
            continue
        if ";" in line:  # From a spreadsheet whose decimal mark may be the comma.
            line = re.sub(r"(?<=\d),(?=\d)", ".", line)
        if words := re.findall(r'[^\s,;"]+', re.sub(r"^\w+:|#.*", "", line)):
            if rows and len(words) != len(rows[0][1]):
                _numbers(path, rows[:1] * (not heading))  # The first line may be the odd one.
                raise InputError(
                    f"In {path}, line {number} has {len(words)} numbers, not {len(rows[0][1])}."
                )
            rows.append((number, words))
    if not rows:
        raise InputError(f"{path} holds no numbers.")
    return heading, rows


def _numbers(path: Path, rows: Rows, columns: Sequence[int] = ()) -> Array:
    """Of those columns, or of all."""
    table = []
    for number, words in rows:
        try:
            table.append([float(words[i]) for i in columns or range(len(words))])
        except ValueError as error:
            raise InputError(
                f"In {path}, line {number}: {error}. A comment starts with #."
            ) from error
    return np.array(table)


def _lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from file
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path} as UTF-8 text: {error}") from error
