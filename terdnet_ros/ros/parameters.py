"""The config as ROS parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from terdnet_ros.config import ConfigT, validated
from terdnet_ros.errors import InputError

_OWNED_BY_RCLPY = ("use_sim_time", "start_type_description_service", "qos_overrides.")


class Parameters(Generic[ConfigT]):
    """Validates what the node was given, then declares every setting with the value in force.

    The node must declare its overrides automatically, or a misspelt name would go unseen.
    """

    def __init__(
        self, node: Node, kind: type[ConfigT], defaults: Mapping[str, Any] | None = None
    ) -> None:
        """`defaults` stand in for values that are absent or empty."""
        self._node = node
        given = {
            name: node.get_parameter(name).value
            for name in node.get_parameters_by_prefix("")
            if not name.startswith(_OWNED_BY_RCLPY)
        }
        unset = {name: value for name, value in (defaults or {}).items() if not given.get(name)}
        self.config = validated(kind, given | unset)
        for name, value in self.config.plain().items():
            if name in given:
                node.undeclare_parameter(name)
            # Dynamic, so that a whole number is taken for a float.
            descriptor = ParameterDescriptor(
                description=kind.model_fields[name].description, dynamic_typing=True
            )
            node.declare_parameter(name, value, descriptor, ignore_override=True)

    def follow(self, take_on: Callable[[ConfigT, set[str]], None]) -> None:
        """`take_on` gets each new config and the names that changed, and may raise InputError."""

        def on_set(parameters: Sequence[Parameter]) -> SetParametersResult:
            old = self.config.plain()
            values = {p.name: p.value for p in parameters if not p.name.startswith(_OWNED_BY_RCLPY)}
            try:
                config = validated(type(self.config), old | values)
                take_on(
                    config, {name for name, value in config.plain().items() if value != old[name]}
                )
            except (InputError, OSError, ValueError) as error:
                return SetParametersResult(successful=False, reason=str(error))
            self.config = config
            return SetParametersResult(successful=True)

        self._node.add_on_set_parameters_callback(on_set)

    def show(self, config: ConfigT) -> None:
        """The node itself has changed these settings."""
        old, self.config = self.config.plain(), config
        changed = ((name, value) for name, value in config.plain().items() if value != old[name])
        self._node.set_parameters([Parameter(name, value=value) for name, value in changed])
