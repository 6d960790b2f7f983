"""Whether a stored map can serve the mode and the frame that are set."""

from terdnet_ros.config import Config
from terdnet_ros.errors import MapError
from terdnet_ros.mapping.store import KeyframeStore


def holds_for_one_run(map_frame: str) -> bool:
    """Odometry starts from zero wherever the robot is switched on."""
    return "odom" in map_frame.rpartition("/")[2]


def check_suitable(store: KeyframeStore, count: int, config: Config, *, is_same_run: bool) -> str:
    """Refuses a map of `count` usable keyframes, or gives a caveat if there is one."""
    folder, frame = store.folder, store.map_frame
    if count == 0 and not (config.records or is_same_run):
        raise MapError(f"The map in {folder} has no keyframes to compare with. Record some first.")
    if frame != config.map_frame:
        raise MapError(
            f"The map in {folder} was recorded in the frame '{frame}', "
            f"but map_frame is '{config.map_frame}'. Change map_frame or map_path."
        )
    if not (count and holds_for_one_run(frame)) or is_same_run:
        return ""
    fact = f"The map in {folder} was recorded in '{frame}', which holds for one run only."
    if config.records:
        raise MapError(
            f"{fact} Choose a new map_path or, if the robot starts from the same spot, mode detect."
        )
    return f"{fact} It fits only if the robot started from the same spot."
