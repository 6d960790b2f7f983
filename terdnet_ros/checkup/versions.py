"""Whether the libraries are there, and fit each other."""

import platform
from collections.abc import Iterator
from importlib import import_module

from terdnet_ros.checkup.finding import Finding
from terdnet_ros.version import __version__

_LIBRARIES = {
    "numpy": "NumPy",
    "cv2": "OpenCV",
    "torch": "torch",
    "torchvision": "torchvision",
    "onnx": "ONNX",
    "onnxscript": "ONNX Script",
}
_OLDEST_TORCH = (2, 8)


def check_versions() -> Iterator[Finding]:
    versions = {"terdnet_ros": __version__, "Python": platform.python_version()}
    for module, name in _LIBRARIES.items():
        try:
            versions[name] = import_module(module).__version__
        except Exception as error:  # A build for another NumPy or torch fails in any way.
            cure = "Install a build that fits the others, or run tools/install.py in a new folder."
            yield Finding("versions", "FAILED", f"{name} does not load: {error!s:.200}. {cure}")
    yield Finding("versions", "ok", ", ".join(f"{name} {v}" for name, v in versions.items()))
    if "torch" in versions and tuple(map(int, versions["torch"].split(".")[:2])) < _OLDEST_TORCH:
        yield Finding("versions", "FAILED", "torch before 2.8 cannot compile a model. Upgrade it.")
