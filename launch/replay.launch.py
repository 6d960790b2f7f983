"""Plays a bag through scd_node, scores what it publishes, and shuts down."""

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node

from terdnet_ros.config import validated
from terdnet_ros.evaluation.run_log import EVENT_STORE, SETTINGS, ReplayConfig, make_room
from terdnet_ros.inputs.bag import Bag
from terdnet_ros.inputs.bag_topics import resolve_topics
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.ros.launching import RVIZ, arguments_for, given_settings, misspelt, node, rviz


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            DeclareLaunchArgument("params_file", default_value="", description="Settings."),
            DeclareLaunchArgument("namespace", default_value="scd", description="Of the outputs."),
            RVIZ,
            *arguments_for(ReplayConfig, SETTINGS),
            OpaqueFunction(function=nodes),
        ]
    )


def nodes(context: LaunchContext) -> list[Node]:
    namespace = context.launch_configurations["namespace"]
    # A file that the robot also runs with must not make a replay record into its map.
    settings = given_settings(context, SETTINGS, not_from_file=["mode"])
    config = validated(ReplayConfig, settings | misspelt(context, [*SETTINGS, "rviz"]))
    with Bag(config.bag) as bag:
        own = resolve_topics(bag, config).patrol_config()
    KeyframeMap(own).close()  # A wrong map must fail before an earlier run is removed.
    make_room(config.out)
    decided = {"events_path": config.out / EVENT_STORE, "autostart": True, "paused": False}
    return [
        node("scd_node", namespace, own.plain() | decided, use_sim_time=True),
        node("replay_node", namespace, settings, ends_launch=True),
        *rviz(context, own.map_frame, own.tf_topic, use_sim_time=True),
    ]
