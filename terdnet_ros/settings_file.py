"""YAML files of settings: plain ones, and ROS parameter files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from terdnet_ros.errors import InputError

WEIGHTS_HASH = "weights_sha256"  # A run records it beside its settings.
_LARGEST = 1_000_000  # Bytes.
_SECTION = "ros__parameters"


class _DatesAsText(SafeConstructor):
    """Maps and appearances are often named for their day."""

    yaml_constructors: ClassVar[dict[str, Any]] = SafeConstructor.yaml_constructors | {  # type: ignore[misc]
        "tag:yaml.org,2002:timestamp": SafeConstructor.construct_yaml_str
    }


def read_settings(path: Path, namespace: str = "scd") -> dict[str, Any]:
    values = read_parameters(path, namespace)
    return {
        name: value for name, value in values.items() if name not in ("use_sim_time", WEIGHTS_HASH)
    }


def read_parameters(path: Path, namespace: str = "scd") -> dict[str, Any]:
    """Of a ROS parameter file for several nodes, those meant for scd_node in this namespace."""
    values = _read_yaml(path)
    if sections := dict(_sections(values)):
        own = f"{namespace.strip('/')}/scd_node"
        meant = ["**", "**/scd_node", "*/scd_node", "scd_node", own]  # Later ones override.
        names = list(sections) if len(sections) == 1 else [n for n in meant if n in sections]
        if not names:
            raise InputError(f"{path} has no section for /{own}, only: {', '.join(sections)}.")
        if stray := [name for name in values if not any(_sections({name: values[name]}))]:
            raise InputError(f"In {path}, '{stray[0]}' is not indented under a {_SECTION}.")
        values = {name: value for node in names for name, value in sections[node].items()}
    # A name with nothing after it keeps its default.
    return {name: value for name, value in values.items() if value is not None}


def _read_yaml(path: Path) -> dict[str, Any]:
    # Not PyYAML, which takes `off` for false and a name given twice for its last value.
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _DatesAsText
    try:
        if path.stat().st_size > _LARGEST:
            raise InputError(f"{path} is over 1 MB, which is too large for a file of settings.")
        with path.open("rb") as file:
            values = reader.load(file) or {}
    except (OSError, ValueError, TypeError, RecursionError, YAMLError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold 'name: value' lines.")
    return values


def _sections(values: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each node's name and parameters. Namespaces may be nested keys."""
    for name, inner in values.items() if isinstance(values, dict) and len(above) < 4 else ():
        if name == _SECTION:
            yield "/".join(above), inner if isinstance(inner, dict) else {}
            if stray := sorted(map(str, set(values) - {_SECTION})):
                raise InputError(f"'{stray[0]}' must be indented under {_SECTION}, not beside it.")
        else:
            yield from _sections(inner, (*above, str(name).strip("/")))
