"""terdnet map info, accept, ignore, prune and undo."""

import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

import typer

from terdnet_ros.cli.options import STORE_PATHS, AsJson, with_settings
from terdnet_ros.config import Config
from terdnet_ros.editing import MapEditor, open_editor
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.run_log import EVENT_STORE
from terdnet_ros.inputs.pairs import read_mask
from terdnet_ros.mapping.zones import Box, rectangle_mask

Run = Annotated[
    Path | None,
    typer.Option(exists=True, file_okay=False, help="Take the events of this replay's folder."),
]
BoxOption = Annotated[
    tuple[float, float, float, float, float, float] | None,
    typer.Option(metavar="X Y Z SIZE_X SIZE_Y SIZE_Z", help="A box of the map frame."),
]


@with_settings(STORE_PATHS)
def info(config: Config, run: Run = None, as_json: AsJson = False) -> None:
    """Describe a map, with its zones, edits and open events."""
    with _editor(config, run) as editor:
        print(json.dumps(editor.summary(), indent=2) if as_json else editor.describe())


@with_settings(STORE_PATHS)
def accept(
    events: Annotated[list[int], typer.Argument(help="The ids of open events.")],
    config: Config,
    run: Run = None,
) -> None:
    """Make changes the new normal. `map undo` brings the old keyframes back."""
    with _editor(config, run) as editor:
        for event_id in events:
            print(editor.accept(event_id))


@with_settings(STORE_PATHS)
def ignore(
    config: Config,
    rectangle: Annotated[
        tuple[float, float, float, float] | None,
        typer.Option(metavar="LEFT TOP RIGHT BOTTOM", help="Of the image, as shares from 0 to 1."),
    ] = None,
    mask: Annotated[Path | None, typer.Option(help="A picture; all but black is ignored.")] = None,
    box: BoxOption = None,
    event: Annotated[int | None, typer.Option(help="The box of this open event.")] = None,
    remove: Annotated[int | None, typer.Option(help="Remove the zone with this id.")] = None,
    run: Run = None,
) -> None:
    """Add a zone of the image or of the world in which nothing counts as change."""
    if sum(option is not None for option in (rectangle, mask, box, event, remove)) != 1:
        raise InputError("Give one of --rectangle, --mask, --box, --event and --remove.")
    with _editor(config, run) as editor:
        if rectangle:
            print(editor.ignore(rectangle_mask(rectangle)))
        elif mask:
            print(editor.ignore(read_mask(mask)))
        elif box:
            print(editor.ignore(Box.from_numbers(box)))
        elif event is not None:
            print(editor.ignore_event(event))
        elif remove is not None:
            print(editor.remove_zone(remove))


@with_settings(["map_path", "keyframe_distance", "keyframe_angle"])
def prune(
    config: Config,
    keyframe: Annotated[list[int] | None, typer.Option(help="An id. May be repeated.")] = None,
    box: BoxOption = None,
    appearance: Annotated[str | None, typer.Option(help="Only keyframes of this one.")] = None,
    purge: Annotated[
        bool, typer.Option("--purge", help="Delete all retired ones for good.")
    ] = False,
) -> None:
    """Retire the keyframes that meet every condition or, without any, those within the spacing."""
    spacing = {"keyframe_distance", "keyframe_angle"} & config.model_fields_set
    # A map that was recorded densely must not be thinned for good by a purge alone.
    with open_editor(config) as editor:
        if keyframe or box or appearance is not None or spacing or not purge:
            print(editor.prune(keyframe or [], box and Box.from_numbers(box), appearance))
        if purge:
            print(editor.purge())


@with_settings(["map_path"])
def undo(config: Config) -> None:
    """Take back the last accept, ignore, prune or realign."""
    with open_editor(config) as editor:
        print(editor.undo())


def _editor(config: Config, run: Path | None) -> AbstractContextManager[MapEditor]:
    return open_editor(
        config.model_copy(update={"events_path": run / EVENT_STORE}) if run else config
    )
