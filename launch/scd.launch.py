"""Starts scd_node. Every setting is an argument, and overrides the value in params_file."""

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node

from terdnet_ros.config import Config
from terdnet_ros.ros.launching import SHARE, arguments_for, given_settings, node


def generate_launch_description() -> LaunchDescription:
    defaults = str(SHARE / "config" / "scd.yaml")
    return LaunchDescription(
        [
            DeclareLaunchArgument("params_file", default_value=defaults, description="Settings."),
            DeclareLaunchArgument("namespace", default_value="scd", description="Of the outputs."),
            DeclareLaunchArgument("use_sim_time", default_value="false", description="Use /clock."),
            *arguments_for(Config, Config.model_fields),
            OpaqueFunction(function=nodes),
        ]
    )


def nodes(context: LaunchContext) -> list[Node]:
    arguments = context.launch_configurations
    settings = given_settings(context, Config.model_fields)
    use_sim_time = arguments["use_sim_time"].lower() == "true"
    return [node("scd_node", arguments["namespace"], settings, use_sim_time=use_sim_time)]
