"""Misaligns t0 on purpose, measures the F1 that scd_node keeps, and shuts down."""

import atexit
from pathlib import Path
from tempfile import TemporaryDirectory

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node

from terdnet_ros.config import validated
from terdnet_ros.evaluation.robustness_cases import SETTINGS, RobustnessConfig
from terdnet_ros.ros.launching import SHARE, arguments_for, given_settings, misspelt, node
from terdnet_ros.ros.robustness_node import NAMESPACE, subject_nodes


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            DeclareLaunchArgument("params_file", default_value="", description="Settings."),
            DeclareLaunchArgument(
                "namespace", default_value=NAMESPACE, description="Of all topics."
            ),
            *arguments_for(RobustnessConfig, SETTINGS),
            OpaqueFunction(function=nodes),
        ]
    )


def nodes(context: LaunchContext) -> list[Node]:
    namespace = context.launch_configurations["namespace"]
    settings = given_settings(context, SETTINGS) | misspelt(context, SETTINGS)
    if not settings.get("dataset") and not settings.get("map_path"):
        settings["dataset"] = SHARE / "demo" / "two_laps"
    scratch = TemporaryDirectory()
    atexit.register(scratch.cleanup)
    subjects = subject_nodes(validated(RobustnessConfig, settings), Path(scratch.name))
    return [
        *(node("scd_node", f"{namespace}/{name}", own) for name, own in subjects.items()),
        node("robustness_node", namespace, settings, ends_launch=True),
    ]
