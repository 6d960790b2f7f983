"""Image files, and folders of them."""

import re
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from terdnet_ros.errors import InputError
from terdnet_ros.files import expanded
from terdnet_ros.frames import MAX_MEGAPIXELS, Array, check_size
from terdnet_ros.tone_mapping import to_8_bits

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
