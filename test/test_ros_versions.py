"""What differs between ROS distributions, middlewares and builds of cv_bridge."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from samples import ROOT, noise
from terdnet_ros.inputs.messages import decode_image
from terdnet_ros.ros import images
from terdnet_ros.ros.middleware import has_own_transports, loss_cure, profile_variable

HEADER = Header(frame_id="eye")
HEADER.stamp.sec, HEADER.stamp.nanosec = 7, 5
PIXELS = [noise(size=(7, 5)), noise(size=(7, 5))[..., 0].copy(), noise()[::2, ::3]]


@pytest.fixture(autouse=True)
def _as_if_nothing_were_set(monkeypatch, tmp_path):
    for name in ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("FASTDDS_BUILTIN_TRANSPORTS", "ROS_LOCALHOST_ONLY", "ROS_DISTRO"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    images.bridge.cache_clear()
    yield
    images.bridge.cache_clear()


@pytest.mark.parametrize("pixels", PIXELS, ids=["rgb8", "mono8", "strided"])
def test_an_image_is_the_same_with_cv_bridge_and_without(pixels, monkeypatch):
    if images.bridge() is None:
        pytest.skip("needs ROS 2's cv_bridge")
    bridged = images.image_message(HEADER, pixels)
    monkeypatch.setattr(images, "find_spec", lambda _: None)
    images.bridge.cache_clear()
    assert deserialize_message(images.image_message(HEADER, pixels), Image) == bridged


@pytest.mark.parametrize(
    "code",
    [
        "raise ImportError('numpy.core.multiarray failed to import')",
        "class CvBridge:\n def cv2_to_imgmsg(*_): raise KeyError(16)",
        "import os; os.kill(os.getpid(), 9)",
    ],
    ids=["other NumPy", "other OpenCV", "crash"],
)
def test_a_broken_cv_bridge_is_done_without(code, tmp_path, monkeypatch):
    (tmp_path / "cv_bridge.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    for pixels in PIXELS:
        image = deserialize_message(images.image_message(HEADER, pixels), Image)
        assert (image.header, image.step) == (HEADER, pixels[0].size)
        assert (decode_image(image) == np.atleast_3d(pixels)).all()


@pytest.mark.parametrize(
    ("distro", "prefix"),
    [("humble", "FASTRTPS"), ("jazzy", "FASTRTPS"), ("kilted", "FASTDDS"), ("lyrical", "FASTDDS")],
)
def test_the_cure_for_lost_images_fits_the_middleware(distro, prefix, monkeypatch):
    monkeypatch.setenv("ROS_DISTRO", distro)
    assert profile_variable() == f"{prefix}_DEFAULT_PROFILES_FILE"
    assert profile_variable() in loss_cure("rmw_fastrtps_cpp")
    assert not any("FAST" in loss_cure(rmw) for rmw in ("rmw_cyclonedds_cpp", "rmw_zenoh_cpp"))


def test_a_users_own_transports_are_left_alone(monkeypatch):
    assert not has_own_transports()
    with monkeypatch.context() as patch:
        patch.setenv("FASTDDS_BUILTIN_TRANSPORTS", "LARGE_DATA")
        assert has_own_transports() and "PROFILES" not in loss_cure("rmw_fastrtps_cpp")
    Path("DEFAULT_FASTDDS_PROFILES.xml").touch()
    assert has_own_transports()


def test_the_package_works_with_the_empty_init_that_lyrical_installs(tmp_path):
    skipped = shutil.ignore_patterns("weights", "__pycache__", "__init__.py")
    shutil.copytree(ROOT / "terdnet_ros", tmp_path / "terdnet_ros", ignore=skipped)
    (tmp_path / "terdnet_ros" / "__init__.py").touch()
    code = (
        "import terdnet_ros.training.supply, terdnet_ros.doctor as v;"
        "print(v.__file__, v.__version__)"
    )
    file, version = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert Path(file).is_relative_to(tmp_path)
    assert f"<version>{version}</version>" in (ROOT / "package.xml").read_text()


def test_the_node_imports_nothing_that_only_training_or_simulation_needs():
    code = "import sys, terdnet_ros.ros.node; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    unwanted = {f"terdnet_ros.{name}" for name in ("training", "simulation", "evaluation")}
    assert loaded.isdisjoint({"torch", "mujoco", "matplotlib", *unwanted})
