"""The launch file under ROS 2's own launch, where that is installed."""

import sys

import pytest
from terdnet_ros.msg import Result

from rig import isolate_dds, running
from route_bag import CAMERA_FRAME, transform
from samples import noise, pose, raw_image
from terdnet_ros.sources.messages import TF_TYPE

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
