"""Starts scd_node. Every setting is an argument, and overrides the value in params_file."""

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node

from terdnet_ros.config import Config, read_parameters
from terdnet_ros.ros.launching import (
    RVIZ,
    SHARE,
    arguments_for,
    given_settings,
    node,
    params_file,
    rviz,
)


def generate_launch_description() -> LaunchDescription:
    defaults = str(SHARE / "config" / "scd.yaml")
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "params_file",
                default_value=defaults,
                description="A file of settings, realsense or zed.",
            ),
            DeclareLaunchArgument("namespace", default_value="scd", description="Of the outputs."),
            DeclareLaunchArgument("use_sim_time", default_value="", description="Use /clock."),
            RVIZ,
            *arguments_for(Config, Config.model_fields),
            OpaqueFunction(function=nodes),
        ]
    )


def nodes(context: LaunchContext) -> list[Node]:
    arguments, file = context.launch_configurations, params_file(context)
    settings = given_settings(context, Config.model_fields)
    in_file = read_parameters(file, arguments["namespace"]) if file else {}
    asked = arguments["use_sim_time"] or in_file.get("use_sim_time")
    use_sim_time = str(asked).lower() in ("true", "1")
    frames = settings.get("map_frame", "map"), settings.get("tf_topic", "/tf")
    return [
        node("scd_node", arguments["namespace"], settings, use_sim_time=use_sim_time),
        *rviz(context, *frames, use_sim_time=use_sim_time),
    ]
