"""The entry point of the terdnet command."""

from terdnet_ros.errors import exiting_with_a_message


def main(arguments: list[str] | None = None) -> None:
    with exiting_with_a_message("Error"):
        from terdnet_ros.cli.app import run  # Here, so that a missing library is explained.

        run(arguments)
