"""The launch files under ROS 2's own launch, where that is installed."""

import json
import subprocess
import sys

import pytest

from rig import isolate_dds, running
from samples import noise, pose, raw_image
from stage import BOX, drive, lap, write_bag
from terdnet_ros.inputs.messages import TF_TYPE
from terdnet_ros.inputs.writing import CAMERA_FRAME, TRUTH, transform
from terdnet_ros.msg import Result

pytest.importorskip("ros2launch")

ROS2 = [sys.executable, "-c", "import sys, ros2cli.cli; sys.exit(ros2cli.cli.main())"]
LAUNCH = [*ROS2, "launch", "terdnet_ros", "scd.launch.py"]


def record_one_frame(arguments, image_topic):
    isolate_dds()
    with running([*LAUNCH, *arguments]) as rig:
        rig.connect({"/tf_static": TF_TYPE, image_topic: "sensor_msgs/msg/Image"})
        rig.publish("/tf_static", transform(0, "map", CAMERA_FRAME, pose()))
        assert rig.show(image_topic, raw_image(noise())).status == Result.RECORDED
        assert rig.interrupt() == 0


def test_no_arguments(tmp_path):
    record_one_frame([], "/camera/image_raw")
    assert (tmp_path / "ros_home" / "terdnet_ros" / "map" / "map.sqlite3").exists()


def test_arguments_override_the_file_and_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.yaml").write_text("image_topic: /front\nmap_path: unused\nmode: map")
    record_one_frame(["params_file:=own.yaml", "map_path:=2027", "max_distance:=1"], "/front")
    assert (tmp_path / "2027" / "map.sqlite3").exists()


def launch(file, *arguments):
    isolate_dds()
    command = [*ROS2, "launch", "terdnet_ros", file, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def test_a_node_that_fails_makes_the_launch_fail():
    ended = launch("scd.launch.py", "mode:=detect")
    assert ended.returncode == 1
    assert "There is no map" in ended.stdout


@pytest.mark.parametrize(("minimum", "status"), [(0.5, 0), (1.5, 1)])
def test_the_robustness_launch_ends_with_its_verdict(tmp_path, minimum, status):
    arguments = ["cases:=1", "pixels:=50", f"min_retention:={minimum}", f"out:={tmp_path}"]
    assert launch("robustness.launch.py", *arguments).returncode == status
    assert len(json.loads((tmp_path / "robustness.json").read_text())) == 6


def test_the_robustness_launch_refuses_an_unknown_argument():
    ended = launch("robustness.launch.py", "datset:=mine")
    assert ended.returncode == 1
    assert "did you mean 'dataset'" in ended.stdout + ended.stderr


def test_a_camera_preset_names_its_topics():
    isolate_dds()
    with running([*LAUNCH, "params_file:=realsense", "mode:=map"]) as rig:
        rig.wait(lambda: "/camera/camera/color/image_raw" in rig.diagnostics().message)
        assert "aligned_depth_to_color" in rig.diagnostics().message


def test_the_replay_launch_scores_the_live_node_and_counts_what_it_dropped(tmp_path):
    drive(lap(0), "map")
    bag = write_bag(tmp_path / "bag", lap(1, [BOX]))
    ended = launch(
        "replay.launch.py", f"bag:={bag}", f"truth:={TRUTH}", f"out:={tmp_path}", "rate:=50"
    )
    frames = json.loads((tmp_path / "scores.json").read_text())["frames"]
    assert (ended.returncode, frames["compared"] + frames["dropped"]) == (0, 10)
    assert "did you mean 'truth'" in launch("replay.launch.py", f"bag:={bag}", "trut:=a").stdout
