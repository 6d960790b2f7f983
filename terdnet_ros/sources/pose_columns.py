"""What the heading of a table of poses says of its columns and their units."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from terdnet_ros.errors import InputError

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
