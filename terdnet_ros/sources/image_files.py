"""Image files, and folders of them."""

from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from terdnet_ros.errors import InputError
from terdnet_ros.frames import MAX_MEGAPIXELS, Array, check_size

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
_END_OF_JPEG = b"\xff\xd9"
_LARGEST_FILE = 8 * MAX_MEGAPIXELS * 1e6  # Bytes: 16-bit RGBA, not compressed.


def find_images(folder: Path, pattern: str = "*") -> list[Path]:
    return sorted(
        path
        for path in folder.glob(pattern)
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")
    )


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


def to_8_bits(image: Array) -> Array:
    """16-bit images often hold 10 or 12 bits, so only the bits in use are scaled."""
    if image.dtype == np.uint8:
        return image
    if image.dtype != np.uint16:
        raise InputError(f"its pixels are {image.dtype}, not 8 or 16-bit integers")
    bits = next(bits for bits in (8, 10, 12, 14, 16) if image.max() < 2**bits)
    return cv2.convertScaleAbs(image, alpha=255 / (2**bits - 1))


def read_rgb(path: Path) -> Array:
    """uint8 RGB (H, W, 3), turned upright, whatever the file holds."""
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(f"it is too large for an image of {MAX_MEGAPIXELS} megapixels")
        return decode_rgb(np.fromfile(path, np.uint8))
    except (OSError, InputError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error


def write_image(path: Path, image: Array) -> None:
    """Write RGB or single-channel pixels in the format of the path's suffix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    path.write_bytes(cv2.imencode(path.suffix, pixels)[1].tobytes())
