"""Starts scd_node. Every setting is an argument, and overrides the value in params_file."""

import os
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from terdnet_ros.config import Config, read_settings

CONFIG = Path(get_package_share_directory("terdnet_ros")) / "config"
FROM_FILE = "(from params_file)"


def generate_launch_description() -> LaunchDescription:
    settings = [
        DeclareLaunchArgument(name, default_value=FROM_FILE, description=field.description)
        for name, field in Config.model_fields.items()
    ]
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "params_file", default_value=str(CONFIG / "scd.yaml"), description="YAML settings."
            ),
            DeclareLaunchArgument("namespace", default_value="scd", description="Of the outputs."),
            DeclareLaunchArgument("use_sim_time", default_value="false", description="Use /clock."),
            *settings,
            OpaqueFunction(function=node),
        ]
    )


def node(context: LaunchContext) -> list[Node]:
    arguments = context.launch_configurations
    # Read here, because ROS silently skips a file that is missing or names another node.
    values = read_settings(Path(arguments["params_file"]).expanduser())
    values |= {
        name: arguments[name] for name in Config.model_fields if arguments[name] != FROM_FILE
    }
    # As text, which the node converts, so that a map named 2027 does not become a number.
    parameters = {name: ParameterValue(str(text), value_type=str) for name, text in values.items()}
    return [
        Node(
            package="terdnet_ros",
            executable="scd_node",
            namespace=arguments["namespace"],
            parameters=[parameters, {"use_sim_time": arguments["use_sim_time"].lower() == "true"}],
            additional_env=large_image_profile(),
            output="screen",
        )
    ]


def large_image_profile() -> dict[str, str]:
    has_own = {"FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"} & set(os.environ)
    # The profile's UDP transport would undo ROS_LOCALHOST_ONLY.
    if has_own or os.environ.get("ROS_LOCALHOST_ONLY") == "1":
        return {}
    return {"FASTRTPS_DEFAULT_PROFILES_FILE": str(CONFIG / "fastdds_large_images.xml")}
