"""Reading and writing images, and showing 16 bits as 8.

The scale of those depends on the view alone, so a keyframe and a frame from another day get the
same one. It changes smoothly with the view, so it never flickers between two frames.
"""

import re
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from terdnet_ros.errors import InputError
from terdnet_ros.files import expanded
from terdnet_ros.frames import MAX_MEGAPIXELS, Array, check_size

_SAMPLES = 20_000
_STRAY = 2  # Percent at either end: dead pixels, lamps, or rows of telemetry.
# From the brightest level to white. Sensors fill 8, 10, 12, 14 or 16 bits, and ramps join those.
_BRIGHTEST = [level for bits in (8, 10, 12, 14, 16) for level in (2 ** (bits - 1), 2**bits - 1)]
_WHITE = np.repeat(_BRIGHTEST[1::2], 2)
# The darkest level over the median. A photo has shadows, and a thermal image nothing near 0 K.
_PHOTO, _THERMAL = 0.6, 0.8
_SPAN_IN_IQRS = 6
_COARSE = (16, 12)

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
_HEIF = "HEIC and AVIF are not supported; convert to JPEG, as `heif-convert IN OUT.jpg` does"
_RAW = "a camera's raw format is not supported; convert to JPEG, as `darktable-cli IN OUT.jpg` does"
_UNSUPPORTED = {
    **dict.fromkeys((".heic", ".heif", ".hif", ".avif"), _HEIF),
    **dict.fromkeys((".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"), _RAW),
    ".jxl": "JPEG XL is not supported; convert to JPEG, as `djxl IN OUT.jpg` does",
}
_HEIF_SIGNATURE = re.compile(rb".{4}ftyp(hei[cxms]|hev[cx]|mif1|msf1|avi[fs])", re.DOTALL)
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
_END_OF_JPEG = b"\xff\xd9"
_LARGEST_FILE = 8 * MAX_MEGAPIXELS * 1e6  # Bytes: 16-bit RGBA, not compressed.
Picture = Array | Image.Image | Path | str


def to_8_bits(image: Array) -> Array:
    if image.dtype == np.uint8:
        return image
    if image.dtype != np.uint16:
        raise InputError(f"its pixels are {image.dtype}, not 8 or 16-bit integers")
    black, span = _window(image)
    return cv2.convertScaleAbs(image.clip(black), alpha=255 / span, beta=-255 / span * black)


def _window(image: Array) -> tuple[int, float]:
    """The level that becomes black, and how far above it white lies."""
    step = max(round(np.sqrt(image.size / _SAMPLES)), 1) | 1  # Odd, to meet all of a Bayer cell.
    sample = image[::step, ::step]
    levels = sample[sample > 0]  # Rectification leaves a border of zeros.
    if not levels.size:  # A mask may have set pixels between those.
        return 0, 255
    darkest, median, brightest = np.percentile(levels, [_STRAY, 50, 100 - _STRAY])
    white = float(np.interp(brightest, _BRIGHTEST, _WHITE))
    if not (stretch := np.interp(darkest / median, [_PHOTO, _THERMAL], [0, 1])):
        return 0, white
    # Twice, so that something very hot or cold that comes into view leaves the rest as it was.
    centre, spread = _centre_and_spread(levels)
    centre, spread = _centre_and_spread(levels[abs(levels - centre) <= _SPAN_IN_IQRS / 2 * spread])
    span = np.clip(_SPAN_IN_IQRS * spread, 255, white)
    scene = np.clip(image.astype(np.float32), centre - span / 2, centre + span / 2)
    if np.ptp(cv2.resize(scene, _COARSE, interpolation=cv2.INTER_AREA)) < 0.7 * spread:
        return 0, white  # Only noise, as behind a closed shutter, which has to stay blank.
    span = white * (span / white) ** stretch
    return round(np.clip(centre - span / 2, 0, white - span)), float(span)


def _centre_and_spread(levels: Array) -> tuple[float, float]:
    low, median, high = np.percentile(levels, [25, 50, 75]).tolist()
    return median, high - low


def find_images(folder: Path, pattern: str = "*", *, unsupported: bool = True) -> list[Path]:
    """Photos of an `unsupported` format count, to be named when read, until converted."""
    paths = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
    found = [path for path in paths if path.suffix.lower() in _SUFFIXES]
    converted = {path.with_suffix("") for path in found}
    others = [path for path in paths if unsupported and path.suffix.lower() in _UNSUPPORTED]
    return sorted(found + [path for path in others if path.with_suffix("") not in converted])


def decode(data: Array, flags: int) -> Array:
    """JPEG, PNG and the like, in OpenCV's channel order."""
    try:
        _check_header(data.tobytes())
        image = cv2.imdecode(data, flags)
    except Image.DecompressionBombError:
        raise InputError(f"the image is over the limit of {MAX_MEGAPIXELS} megapixels") from None
    except (OSError, ValueError, cv2.error):
        image = None
    if image is None:
        if _HEIF_SIGNATURE.match(data[:12].tobytes()):  # Phones also save it under the name .jpg.
            raise InputError(_HEIF)
        raise InputError("the data is cut off, or is not an image")
    return image


def _check_header(data: bytes) -> None:
    """A small file can hold a huge image, so its size is read before it is decoded."""
    file = BytesIO(data)
    header = Image.open(file, formats=_FORMATS)
    check_size(*header.size)
    # The OpenCV of Ubuntu 22.04 and 24.04 would fill in the missing rows with grey.
    if header.format in ("JPEG", "MPO") and data.rfind(_END_OF_JPEG) < file.tell():
        raise InputError("the JPEG is cut off")


def decode_rgb(data: Array) -> Array:
    image = decode(data, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    return cv2.cvtColor(to_8_bits(image), cv2.COLOR_BGR2RGB)


def read_rgb(path: Path) -> Array:
    """uint8 RGB (H, W, 3), turned upright, whatever the file holds."""
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(f"it is too large for an image of {MAX_MEGAPIXELS} megapixels")
        if cure := _UNSUPPORTED.get(path.suffix.lower()):
            raise InputError(cure)
        return decode_rgb(np.fromfile(path, np.uint8))
    except (OSError, InputError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error


def as_rgb(picture: Picture) -> Array:
    """A file or a PIL image as `read_rgb` gives it. Anything else is left for its user to check."""
    if isinstance(picture, Path | str):
        return read_rgb(expanded(picture))
    if not isinstance(picture, Image.Image):
        return picture
    check_size(*picture.size)
    try:
        upright = ImageOps.exif_transpose(picture)
        if not upright.mode.startswith(("I", "F")):
            return np.array(upright.convert("RGB"))
    except OSError as error:  # PIL reads its file only now.
        raise InputError(f"Cannot read the image: {error}") from error
    grey = np.asarray(upright)  # PIL would cut these off at 255.
    fits = grey.dtype.kind != "f" and 0 <= grey.min() <= grey.max() < 2**16
    return cv2.cvtColor(to_8_bits(grey.astype(np.uint16) if fits else grey), cv2.COLOR_GRAY2RGB)


def write_image(path: Path, image: Array) -> None:
    """Write RGB or single-channel pixels in the format of the path's suffix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    path.write_bytes(cv2.imencode(path.suffix, pixels)[1].tobytes())
