"""terdnet doctor."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Annotated

import typer

from terdnet_ros.checkup.finding import Finding
from terdnet_ros.cli.options import with_settings
from terdnet_ros.config import Config, InputConfig

_SETTINGS = ["model", "device", "runtime", "precision", "encoder_weights", "map_path", "mode"]


@with_settings([*_SETTINGS, *InputConfig.model_fields])
def doctor(
    config: Config,
    seconds: Annotated[
        float, typer.Option(min=0, max=600, help="Longest to listen to the robot. 0: not at all.")
    ] = 10,
) -> None:
    """Check versions, weights, device, map, topics, QoS and TF, and say how to fix them."""
    has_failed = False
    for finding in _findings(config, seconds):
        print(f"{finding.verdict:8}{finding.subject}: {finding.text}", flush=True)
        has_failed |= finding.verdict == "FAILED"
    raise typer.Exit(int(has_failed))


def _findings(config: Config, seconds: float) -> Iterator[Finding]:
    from terdnet_ros.checkup import network, storage, versions

    yield from versions.check_versions()
    yield from network.check_network(config)
    yield from storage.check_map(config)
    if not find_spec("rclpy"):
        yield Finding("ROS", "skipped", "Source it to check topics, QoS and TF too.")
        return
    from terdnet_ros.ros import probe

    yield from probe.check_ros()
    if seconds:
        yield from probe.check_robot(config, seconds)
