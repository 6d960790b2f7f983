"""The scene change detection node: its lifecycle, settings and reports."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from rclpy.clock import Clock
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn

from terdnet_ros.config import TUNABLE, Config, default_map_path
from terdnet_ros.errors import InputError
from terdnet_ros.ros.diagnostics import Diagnostics
from terdnet_ros.ros.outputs import Outputs
from terdnet_ros.ros.parameters import Parameters
from terdnet_ros.ros.pipeline import Pipeline
from terdnet_ros.ros.services import Services, check_paths


class ScdNode(LifecycleNode):
    """Configuring loads the model and the map. Only an active node takes up frames."""

    def __init__(self) -> None:
        super().__init__(
            "scd_node", namespace="scd", automatically_declare_parameters_from_overrides=True
        )
        self.pipeline: Pipeline | None = None
        self._configured = ExitStack()
        self._refusal: Exception | None = None
        service = self._service_change_state
        service.callback = _refusing_impossible_transitions(service.callback)

    def start(self) -> None:
        defaults = {"map_path": str(default_map_path(self.get_namespace()))}
        self._settings = Parameters(self, Config, defaults)
        self._settings.follow(self._take_on)
        self._outputs, self._diagnostics = Outputs(self), Diagnostics(self)
        # The system clock, because a simulated one stands still until a bag plays.
        self.create_timer(1.0, self._report, clock=Clock())
        if self._settings.config.autostart:
            self.trigger_configure()
            if self._refusal:
                raise self._refusal
            self.trigger_activate()

    @property
    def failure(self) -> Exception | None:
        return self.pipeline.worker.error if self.pipeline else None

    def finish(self) -> None:
        """Complete the frames in hand, then raise whatever ended the worker."""
        if self.pipeline:
            self.pipeline.finish()
        self._report()
        self._configured.close()
        if self.failure:
            raise self.failure

    def on_configure(self, _: object) -> TransitionCallbackReturn:
        config = self._settings.config
        try:
            self.pipeline = Pipeline(self, config, self._outputs, self._diagnostics)
        except Exception as error:  # rclpy would swallow it.
            self._refusal = error
            if not config.autostart:
                self.get_logger().error(f"Cannot configure: {error}")
            return TransitionCallbackReturn.FAILURE
        self._refusal = None
        self._configured.callback(self.pipeline.close)
        self._configured.callback(Services(self, self.pipeline, self._settings.show).close)
        keyframes = len(self.pipeline.patrol.map)
        self.get_logger().info(
            f"Ready in mode {config.mode}; {config.map_path} has {keyframes} keyframes"
        )
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, _: object) -> TransitionCallbackReturn:
        return self._set_active(True)

    def on_deactivate(self, _: object) -> TransitionCallbackReturn:
        return self._set_active(False)

    def on_cleanup(self, _: object) -> TransitionCallbackReturn:
        self._configured.close()
        self.pipeline = None
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: object) -> TransitionCallbackReturn:
        return self.on_cleanup(state)

    def _set_active(self, is_active: bool) -> TransitionCallbackReturn:
        if self.pipeline:
            self.pipeline.is_active = is_active
        return TransitionCallbackReturn.SUCCESS

    def _take_on(self, config: Config, names: set[str]) -> None:
        if not self.pipeline:
            check_paths(config, self._settings.config)
            return
        if fixed := sorted(names - set(TUNABLE)):
            tunable = ", ".join(TUNABLE)
            raise InputError(f"{fixed[0]} is fixed while configured. These are not: {tunable}.")
        self.pipeline.patrol.retune(config)

    def _report(self) -> None:
        if self.pipeline:
            self.pipeline.report()
        else:
            self._diagnostics.publish(
                {"received": 0}, [f"Not configured. {self._refusal or ''}".strip()]
            )


def _refusing_impossible_transitions(change_state: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """rclpy lets such a request end the process."""

    def guarded(request: Any, response: Any) -> Any:
        try:
            return change_state(request, response)
        except rclpy_implementation.RCLError:
            response.success = False
            return response

    return guarded
