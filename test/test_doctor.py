"""terdnet doctor, beside a robot that is played over DDS on this host."""

import re
import time
from contextlib import contextmanager
from threading import Event, Thread

import pytest
import rclpy
from rclpy.context import Context
from rclpy.qos import qos_profile_sensor_data

from rig import isolate_dds
from samples import CAMERA, at, pose, raw_image, room
from stage import UPRIGHT, drive, lap
from terdnet_ros.config import Config
from terdnet_ros.detection.detector import Detector
from terdnet_ros.doctor import check_map
from terdnet_ros.errors import MapError
from terdnet_ros.inputs.writing import CAMERA_FRAME, CAMERA_INFO, camera_info, serialised, transform
from terdnet_ros.models.hub import Source
from terdnet_ros.ros.replay_node import type_named

RAW = "/camera/image_raw"
# With no weights to load, the robot is looked at sooner.
ROBOT_ONLY = ("doctor", "--model", "absent", "--seconds")


@pytest.fixture(autouse=True)
def _on_loopback():
    isolate_dds()


@contextmanager
def robot(parent="map", mount=UPRIGHT, images_every=1, qos=10, ahead=0, clock=1, tf="/tf"):
    """`ahead` dates TF into the future. `clock` is how fast stamps advance."""
    pixels = room()[::4, ::4]

    def messages(seconds):
        return {
            tf: transform(at(seconds + ahead), parent, CAMERA_FRAME, mount),
            CAMERA_INFO: camera_info(at(seconds), CAMERA),
            RAW: raw_image(pixels, seconds=seconds),
        }

    context, stop = Context(), Event()
    context.init()
    node = rclpy.create_node("robot", context=context)
    publishers = {
        t: node.create_publisher(type_named(m.__msgtype__), t, qos) for t, m in messages(1).items()
    }

    def publish():
        tick = 0
        while not stop.is_set():
            for topic, message in messages(1 + clock * tick / 20).items():
                if topic != RAW or not tick % images_every:
                    publishers[topic].publish(serialised(message))
            tick += 1
            time.sleep(0.05)

    thread = Thread(target=publish)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        node.destroy_node()
        context.shutdown()


def test_a_sound_robot_passes(terdnet):
    Detector(Config(model="terdnet-fast"))  # It may have to be downloaded.
    with robot():
        status, printed = terdnet("doctor", "--model", "terdnet-fast")
    assert status == 0, printed
    for subject in ("versions", "weights", "map", "ROS", "topics", "QoS", "images", "TF"):
        assert f"ok      {subject}: " in printed
    assert "a comparison takes" in printed


def test_a_pose_that_is_dated_ahead_is_waited_for_in_a_namespace_too(terdnet):
    with robot(ahead=4.5, tf="/robot1/tf"):
        assert "ok      TF: " in terdnet(*ROBOT_ONLY, 60, "--tf-topic", "/robot1/tf")[1]


def test_a_misspelt_topic_and_model_list_those_that_exist(terdnet):
    with robot():
        status, printed = terdnet(*ROBOT_ONLY, 5, "--image-topic", "/camera/imgae")
    assert status == 1
    assert f"Nothing is arriving on /camera/imgae. Topics of that kind: {RAW}" in printed
    assert "one of: terdnet-dino, terdnet-fast, terdnet-sam-b" in printed


def test_a_camera_that_loses_images_and_a_missing_localiser_get_their_cures(terdnet):
    with robot(parent="odom", images_every=8, qos=qos_profile_sensor_data):
        _, printed = terdnet(*ROBOT_ONLY, 9.5)
    assert "FAILED  QoS: Far fewer images" in printed
    assert "fastdds_large_images.xml" in printed
    assert "FAILED  TF: No pose: TF does not link 'camera_optical' to 'map'" in printed


def test_a_frame_that_is_not_optical_and_stamps_that_stand_still_are_noticed(terdnet):
    with robot(mount=pose(), clock=0):
        printed = terdnet(*ROBOT_ONLY, 10)[1]
    assert "optical frame" in printed and "stamps do not advance" in printed


def test_a_missing_encoder_is_named_and_not_downloaded(terdnet, monkeypatch):
    monkeypatch.setattr(Source, "cached", lambda _: None)
    monkeypatch.setattr("terdnet_ros.doctor.Detector", None)
    status, printed = terdnet("doctor", "--seconds", 0)
    assert (status, "give its path as encoder_weights" in printed) == (0, True)


def test_a_wrong_device_and_a_map_in_another_frame_fail(terdnet):
    drive(lap(0)[:1], "map", map_frame="world")
    weights = ("--encoder-weights", __file__)
    status, printed = terdnet("doctor", "--seconds", 0, "--device", "cuda:99", *weights)
    assert status == 1
    assert "FAILED  device: Device 'cuda:99'" in printed
    assert re.search("FAILED  map: .* 'world'.* Change map_frame", printed)


@pytest.mark.parametrize("mode", ["auto", "detect"])
@pytest.mark.parametrize("frames", [0, 1])
@pytest.mark.parametrize(
    ("recorded", "asked"), [("map", "map"), ("world", "map"), ("odom", "odom")]
)
def test_the_doctor_judges_a_map_as_a_patrol_does(mode, frames, recorded, asked, caplog):
    drive(lap(0)[:frames], "map", map_frame=recorded)
    finding = next(check_map(Config(mode=mode, map_frame=asked)))
    caplog.clear()
    try:
        drive([], mode, map_frame=asked)
        verdict = "warning" if caplog.records else "ok"
    except MapError:
        verdict = "FAILED"
    assert finding.verdict == verdict
