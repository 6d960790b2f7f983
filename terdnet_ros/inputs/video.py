"""A video file as frames without poses."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from terdnet_ros.errors import InputError
from terdnet_ros.frames import NANOSECONDS, Frame, Result, Status, check_size

# Named, so that a playlist in disguise cannot make FFmpeg open other files or the network.
_CONTAINERS = "mov,mp4,matroska,webm,avi,mpegts,mpeg,asf,flv,ogg,h264,hevc,mjpeg"
_SUFFIXES = (
    ".mp4",
    ".m4v",
    ".mov",
    ".mkv",
    ".webm",
    ".avi",
    ".ts",
    ".mts",
    ".m2ts",
    ".mpg",
    ".mpeg",
    ".wmv",
    ".flv",
    ".ogv",
    ".3gp",
    ".h264",
    ".h265",
    ".mjpeg",
)
_USUAL_RATE = 30
_LOG = logging.getLogger(__name__)


def is_video_file(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.is_dir()


class Video:
    """A frame's stamp is its time in the video."""

    def __init__(self, path: Path, container: Any) -> None:
        if not container.streams.video:
            raise InputError(f"{path} holds no video.")
        self._path, self._container, self._stream = path, container, container.streams.video[0]
        if (codec := self._stream.codec_context) is None:
            raise InputError(f"{path} is in a codec that cannot be decoded. Convert it to H.264.")
        check_size(codec.width, codec.height)
        self._rate = float(self._stream.average_rate or _USUAL_RATE)
        self._seconds = (container.duration or 0) / 1e6

    def count(self, start: float, end: float | None) -> int:
        """An estimate."""
        return round(self._rate * max(min(self._seconds, end or self._seconds) - start, 0))

    def frames(self, start: float, end: float | None) -> Iterator[Frame | Result]:
        first, seconds, decoded = None, 0.0, 0
        for picture in self._pictures():
            if isinstance(picture, str):
                seconds += 1 / self._rate
                _LOG.warning("%s is damaged at %.1f s: %s.", self._path, seconds, picture)
                yield Result(
                    round(seconds * NANOSECONDS),
                    Status.UNUSABLE_IMAGE,
                    f"the video is damaged: {picture}",
                )
                continue
            own = decoded / self._rate if picture.time is None else picture.time
            first, decoded = own if first is None else first, decoded + 1
            if end is not None and own - first >= end:
                return
            if (seconds := own - first) >= start:
                # A phone that is held upright stores its frames on their side.
                image = np.rot90(picture.to_ndarray(format="rgb24"), round(picture.rotation / 90))
                yield Frame(
                    round(seconds * NANOSECONDS),
                    np.ascontiguousarray(image),
                    frame_id=self._path.name,
                )
        if not decoded:
            raise InputError(f"No frame of the video {self._path} can be decoded.")
        if (
            seconds < self._seconds - 1 - 1 / self._rate
            and decoded < (self._stream.frames or np.inf)
            and len(self._container.streams) == 1
        ):
            _LOG.warning("%s is cut off at %.1f s of %.1f s.", self._path, seconds, self._seconds)

    def _pictures(self) -> Iterator[Any]:
        """Or, for each that is damaged, why. Patched up by the decoder, it would show as change."""
        import av

        is_spoilt = False  # Frames build on those before them, up to the next key frame.
        try:
            for packet in self._container.demux(self._stream):
                try:
                    for picture in packet.decode():
                        is_spoilt = picture.is_corrupt or (is_spoilt and not picture.key_frame)
                        yield "a frame is incomplete" if is_spoilt else picture
                except av.FFmpegError as error:
                    is_spoilt = True
                    yield str(error.strerror)
        except av.FFmpegError as error:
            yield str(error.strerror)


@contextmanager
def open_video(path: Path) -> Iterator[Video]:
    import av  # Only here, so that the node does not load FFmpeg.

    if not path.is_file():
        raise InputError(f"There is no video at {path}.")
    try:
        options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "file"}
        container = av.open(f"file:{path.resolve()}", container_options=options)
    except av.FFmpegError as error:
        raise InputError(
            f"Cannot read the video {path}: it is damaged, cut off, or of a kind that is not "
            f"supported ({error.strerror})."
        ) from error
    with container:
        yield Video(path, container)
