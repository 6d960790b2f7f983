"""Puts this package's Python libraries into a virtual environment that also sees the system's.

cv_bridge is built for the NumPy and OpenCV that came with ROS, and a Jetson's torch for its GPU. A
plain `pip install` would hide them behind other builds. This needs only the standard library.
"""

import argparse
import json
import re
import subprocess
import sys
import venv
from configparser import ConfigParser
from pathlib import Path

# By module, since apt's OpenCV and onnxruntime-gpu are not known to pip under these names.
_KEPT = {
    "numpy": "numpy",
    "opencv-python": "cv2",
    "torch": "torch",
    "torchvision": "torchvision",
    "onnxruntime": "onnxruntime",
}
# A plugin that comes with huggingface_hub crashes Ubuntu 22.04's pytest 6.
_PYTEST = "pytest>=7,<8; python_version < '3.11'"
_SURVEY = """
import importlib, importlib.util, json, sys
found = map(importlib.import_module, filter(importlib.util.find_spec, sys.argv[1:]))
print(json.dumps({module.__name__: [module.__version__, module.__file__] for module in found}))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="The environment, which may exist.")
    folder = parser.parse_args().folder.absolute()
    python = folder / "bin" / "python"
    venv.create(folder, system_site_packages=True, symlinks=True, with_pip=True)
    before = survey(python)
    subprocess.run([python, "-m", "pip", "install", _PYTEST, *requirements(before)], check=True)
    after = survey(python)
    if hiding := [name for name in before if after[name] != before[name]]:
        subprocess.run([python, "-m", "pip", "uninstall", "--yes", *hiding], check=True)
    show_to_ros(folder)
    print("Kept:", ", ".join(f"{name} {found[0]}" for name, found in before.items()) or "nothing")
    print(f"Now run: . {folder}/bin/activate")


def show_to_ros(folder: Path) -> None:
    """apt's `ros2` runs the system's Python even in an environment, and launch files run in it."""
    packages = next(folder.glob("lib/python*/site-packages")).relative_to(folder)
    line = f'export PYTHONPATH="$VIRTUAL_ENV/{packages}${{PYTHONPATH:+:$PYTHONPATH}}"\n'
    script = folder / "bin" / "activate"
    if line not in (text := script.read_text()):
        script.write_text(text + line)


def survey(python: Path) -> dict[str, list[str]]:
    """The version and the file of each kept library that is there."""
    printed = subprocess.check_output([python, "-c", _SURVEY, *_KEPT.values()], text=True)
    found = json.loads(printed.splitlines()[-1])
    return {name: found[module] for name, module in _KEPT.items() if module in found}


def requirements(present: dict[str, list[str]]) -> list[str]:
    """Those of setup.cfg, such that pip has to choose releases that fit what is there."""
    setup = ConfigParser()
    setup.read(Path(__file__).parent.parent / "setup.cfg")
    listed = setup["options"]["install_requires"].strip().splitlines()
    unknown_to_pip = {"opencv-python", "onnxruntime"} & set(present)
    wanted = [line for line in listed if re.split(r"[<>=;]", line)[0] not in unknown_to_pip]
    for name in set(present) - unknown_to_pip:
        release = present[name][0].partition("+")[0]
        # Ubuntu 22.04's NumPy is 1.21.5, and ONNX Runtime asks for 1.21.6 without needing it.
        pin = ".".join(release.split(".")[:2]) + ".*" if name == "numpy" else release
        wanted.append(f"{name}=={pin}")
    return wanted


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError):
        sys.exit("The installation failed; the reason is above.")
