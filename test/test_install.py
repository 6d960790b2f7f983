"""What tools/install.py asks of pip. A real installation takes minutes and gigabytes."""

import subprocess
import sys
import venv
from pathlib import Path

import cv2

import install

JETPACK = {
    "numpy": ["1.21.5", ""],
    "opencv-python": ["4.8.0", ""],
    "torch": ["2.8.0a0+5228986c39.nv25.06", ""],
    "onnxruntime": ["1.23.0", ""],
}


def test_what_the_system_has_is_pinned_or_left_out():
    asked = install.requirements(JETPACK)
    assert {"numpy==1.21.*", "torch==2.8.0a0"} <= set(asked)
    assert not [line for line in asked if line.startswith(("opencv", "onnxruntime"))]


def test_what_the_system_lacks_is_asked_for():
    assert [line for line in install.requirements({}) if line.startswith("opencv-python")]


def test_libraries_are_found_by_importing_them(monkeypatch):
    monkeypatch.setattr(install, "_KEPT", {"opencv-python": "cv2", "absent": "no_such_module"})
    assert install.survey(Path(sys.executable)) == {
        "opencv-python": [cv2.__version__, cv2.__file__]
    }


def test_the_systems_python_sees_an_active_environment(tmp_path):
    venv.create(folder := tmp_path / "an environment", symlinks=True)
    install.show_to_ros(folder)
    install.show_to_ros(folder)
    script = 'PYTHONPATH=/opt/ros; . "$0/bin/activate"; echo "$PYTHONPATH"'
    path = subprocess.check_output(["bash", "-c", script, folder], text=True).strip()
    assert path.split(":") == [str(next(folder.glob("lib/*/site-packages"))), "/opt/ros"]
