"""True change masks for the frames of a route."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from terdnet_ros.errors import InputError
from terdnet_ros.frames import Array
from terdnet_ros.sources.bag import Bag
from terdnet_ros.sources.messages import decode_image, stamp_of
from terdnet_ros.sources.pairs import as_mask, images_by_stem, read_mask


class Truth(Protocol):
    def at(self, stamp: int, size: tuple[int, int] | None = None) -> Array | None:
        """bool at the given (width, height) or its own; None if that frame has no mask."""


class TruthTopic:
    """A mask has the stamp of its image."""

    def __init__(self, bag: Bag, topic: str) -> None:
        self._bag, self._topic = bag, topic
        self._times = {stamp_of(mask): time for _, time, mask in bag.messages([topic])}

    def at(self, stamp: int, size: tuple[int, int] | None = None) -> Array | None:
        if (time := self._times.get(stamp)) is None:
            return None
        recorded = self._bag.messages([self._topic], time, time + 1)
        mask = next(message for _, _, message in recorded if stamp_of(message) == stamp)
        return as_mask(decode_image(mask), size, is_lossy="jp" in getattr(mask, "format", ""))

    def shows_change(self, stamp: int) -> bool:
        return (mask := self.at(stamp)) is not None and bool(mask.any())


class TruthFolder:
    """A mask is named for its image's stamp in nanoseconds, or like its image's file."""

    def __init__(self, folder: Path, stems: Mapping[int, str]) -> None:
        self._paths, self._stems = images_by_stem(folder), stems
        if not self._paths:
            raise InputError(f"There is no mask in {folder}.")

    def at(self, stamp: int, size: tuple[int, int] | None = None) -> Array | None:
        path = self._paths.get(self._stems.get(stamp, "")) or self._paths.get(str(stamp))
        return read_mask(path, size) if path else None
