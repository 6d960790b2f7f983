"""The config as ROS parameters."""

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from terdnet_ros.config import ConfigT, validated

_OWNED_BY_RCLPY = ("use_sim_time", "start_type_description_service", "qos_overrides.")


def declare_config(node: Node, kind: type[ConfigT]) -> ConfigT:
    """Validate what the node was given, then declare every setting with the value in force.

    The node must declare its overrides automatically, or a misspelt name would go unseen.
    """
    given = {
        name: node.get_parameter(name).value
        for name in node.get_parameters_by_prefix("")
        if not name.startswith(_OWNED_BY_RCLPY)
    }
    config = validated(kind, given)
    for name, value in config.plain().items():
        if name in given:
            node.undeclare_parameter(name)
        description = kind.model_fields[name].description
        descriptor = ParameterDescriptor(description=description, read_only=True)
        node.declare_parameter(name, value, descriptor, ignore_override=True)
    return config
