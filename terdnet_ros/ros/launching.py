"""What this package's launch files share."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_directory
from launch import LaunchContext
from launch.actions import DeclareLaunchArgument, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from terdnet_ros.config import Settings, read_settings
from terdnet_ros.files import expanded
from terdnet_ros.ros.middleware import has_own_transports, profile_variable

SHARE = Path(get_package_share_directory("terdnet_ros"))
RVIZ = DeclareLaunchArgument("rviz", default_value="false", description="Also start RViz.")
_PROFILE = SHARE / "config" / "fastdds_large_images.xml"
_UNSET = "(from params_file)"
_CAMERAS = ("realsense", "zed")
_VIEWED = ("markers", "change_points", "overlay", "keyframe")


def arguments_for(kind: type[Settings], names: Iterable[str]) -> list[DeclareLaunchArgument]:
    fields = kind.model_fields
    return [
        DeclareLaunchArgument(name, default_value=_UNSET, description=fields[name].description)
        for name in names
    ]


def params_file(context: LaunchContext) -> Path | None:
    name = context.launch_configurations["params_file"]
    if name in _CAMERAS:
        return SHARE / "config" / f"{name}.yaml"
    return expanded(name) if name else None


def given_settings(
    context: LaunchContext, names: Iterable[str], not_from_file: Collection[str] = ()
) -> dict[str, Any]:
    """The values in params_file, overridden by the arguments."""
    arguments, file = context.launch_configurations, params_file(context)
    # Read here, because ROS silently skips a file that is missing or names another node.
    values = read_settings(file, arguments["namespace"]) if file else {}
    values = {name: value for name, value in values.items() if name not in not_from_file}
    return values | {name: arguments[name] for name in names if arguments[name] != _UNSET}


def misspelt(context: LaunchContext, names: Iterable[str]) -> dict[str, str]:
    """Launch ignores an unknown argument. Among the settings, it is refused."""
    typed = {argument.partition(":=")[0] for argument in context.argv}
    return dict.fromkeys(typed - {*names, "params_file", "namespace"}, "")


def rviz(
    context: LaunchContext, map_frame: str, tf_topic: str, *, use_sim_time: bool
) -> list[Node]:
    arguments = context.launch_configurations
    if arguments["rviz"].lower() not in ("true", "1"):
        return []
    viewer = Node(
        package="rviz2",
        executable="rviz2",
        namespace=arguments["namespace"],
        arguments=["-d", str(SHARE / "config" / "scd.rviz"), "-f", map_frame],
        remappings=[
            *((f"/scd/{topic}", topic) for topic in _VIEWED),
            *((f"/tf{twin}", tf_topic + twin) for twin in ("", "_static")),
        ],
        parameters=[{"use_sim_time": use_sim_time}],
    )
    return [viewer]


def node(
    executable: str,
    namespace: str,
    settings: Mapping[str, Any],
    *,
    use_sim_time: bool = False,
    ends_launch: bool = False,
) -> Node:
    """If it fails, the launch ends and exits non-zero."""

    def on_exit(event: Any, context: LaunchContext) -> list[Shutdown]:
        if event.returncode and not context.is_shutdown:
            # An exception is the only way to set the exit status of `ros2 launch`.
            raise RuntimeError(f"{executable} failed; the reason is above.")
        return [Shutdown(reason=f"{executable} has finished")] if ends_launch else []

    # As text, which the node converts, so that a map named 2027 does not become a number.
    texts = {name: ParameterValue(str(value), value_type=str) for name, value in settings.items()}
    return Node(
        package="terdnet_ros",
        executable=executable,
        namespace=namespace,
        parameters=[texts, {"use_sim_time": use_sim_time}],
        additional_env={} if has_own_transports() else {profile_variable(): str(_PROFILE)},
        output="screen",
        on_exit=on_exit,
    )
