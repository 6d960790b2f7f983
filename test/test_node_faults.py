"""The real node, when its network, its disk or a request goes wrong."""

import subprocess
import sys
import time

import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter

from rig import isolate_dds, node_command, running
from samples import ROOT, noise, pose, raw_image
from stage import drive, lap, shot
from terdnet_ros.config import Config
from terdnet_ros.inputs.messages import TF_TYPE
from terdnet_ros.inputs.writing import CAMERA_FRAME, transform
from terdnet_ros.mapping.store import KeyframeStore
from terdnet_ros.srv import LoadMap

RAW = "/camera/image_raw"
SABOTAGED = """
import sys, time
sys.path.insert(0, {tests!r})
import stage
from terdnet_ros.detection import detector
from terdnet_ros.mapping.store import KeyframeStore
from terdnet_ros.ros.main import main

class Engine(stage.ColourEngine):
    def decode(self, t0, t1):
        {fault}

def add(self, *arguments, add=KeyframeStore.add):
    if len(self):
        self.db.rows("PRAGMA max_page_count = 1")  # SQLite then finds the disk full.
    return add(self, *arguments)

detector.load_engine, KeyframeStore.add = lambda _: Engine(), add
main()
"""


@pytest.fixture(autouse=True)
def _on_loopback():
    isolate_dds()


def last_words(tmp_path, fault, frames, **parameters):
    """The exit status of a node whose network runs `fault`, its error report, and its log."""
    code = SABOTAGED.format(tests=str(ROOT / "test"), fault=fault)
    command = [sys.executable, "-c", code, *node_command(**parameters)[2:]]
    with (tmp_path / "log").open("wb") as log, running(command, log) as rig:
        rig.connect({"/tf": TF_TYPE, RAW: "sensor_msgs/msg/Image"})
        for second, frame in enumerate(frames, start=1):
            rig.publish("/tf", transform(second * 10**9, "map", CAMERA_FRAME, frame.pose))
            send = rig.publish if frame is frames[-1] else rig.show
            send(RAW, raw_image(frame.image, seconds=second))
        status = rig.process.wait(60)
        rig.spin_to(time.monotonic() + 0.5)
    reports = [report.status[0] for report in rig.heard["/diagnostics"]]
    errors = [report.message for report in reports if report.level == DiagnosticStatus.ERROR]
    return status, errors[-1], (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("fault", "complaint", "is_a_bug"),
    [
        ("raise RuntimeError('CUDA out of memory. Tried to allocate 2 GiB')", "Free some", False),
        ("return t0[1][..., 0] * float('nan')", "overflowed", False),
        ("raise IndexError('lost my place')", "lost my place", True),
    ],
    ids=["out of memory", "overflow", "crash"],
)
def test_a_failing_network_shows_in_diagnostics_and_ends_the_node(
    tmp_path, fault, complaint, is_a_bug
):
    drive(lap(0)[:1], "map")
    status, report, log = last_words(tmp_path, fault, [shot(0, 1)])
    assert (status, complaint in report, complaint in log) == (1, True, True)
    assert ("Traceback" in log) == is_a_bug


def test_a_network_that_hangs_shows_in_diagnostics_and_ends_the_node(tmp_path):
    drive(lap(0)[:1], "map")
    status, report, _ = last_words(tmp_path, "time.sleep(1000)", [shot(0, 1)], frame_timeout=3)
    assert (status, "frame_timeout" in report) == (1, True)


def test_a_full_disk_ends_the_node_and_keeps_the_acknowledged_keyframe(tmp_path):
    status, report, log = last_words(tmp_path, "pass", [shot(0, 1), shot(1, 2)], mode="map")
    assert (status, "disk is full" in report, "Traceback" in log) == (1, True, False)
    assert KeyframeStore(Config().map_path).poses()[0] == [1]


def test_no_service_reaches_beyond_the_folder_of_maps(tmp_path):
    foreign, maps = tmp_path / "foreign", tmp_path / "maps"
    drive(lap(0)[:1], "map", map_path=foreign)
    (maps / "photos").mkdir(parents=True)
    (maps / "photos" / "holiday.jpg").write_text("mine")
    (maps / "linked").symlink_to(foreign)
    before = sorted(tmp_path.rglob("*"))
    with running(node_command(mode="map", map_path=maps / "own")) as rig:
        paths = [foreign, "../foreign", tmp_path / "new", "a/b", "..", "linked/../new", "photos"]
        for path in paths:
            assert not rig.call("/scd/load_map", LoadMap, path=str(path), create=True).success
        made = set(tmp_path.rglob("*")) - set(before)
        assert {path for path in made if "ros_home" not in path.parts} == {
            maps / "own",
            maps / "own" / "map.sqlite3",
        }
        assert rig.call("/scd/load_map", LoadMap, path="linked").success
    with running(node_command(autostart=False, map_path=maps / "own")) as rig:

        def sets(name, path):
            asked = [Parameter(name, value=str(path)).to_parameter_msg()]
            answer = rig.call("/scd/scd_node/set_parameters", SetParameters, parameters=asked)
            return answer.results[0].successful

        assert not sets("map_path", foreign)
        assert not sets("events_path", foreign / "events.sqlite3")
        assert sets("map_path", maps / "other")


def test_a_camera_that_starts_late_is_heard_and_no_longer_missed():
    with running(node_command(mode="map")) as rig:
        rig.wait(lambda: "Nothing is arriving" in rig.diagnostics().message)
        rig.connect({"/tf_static": TF_TYPE, RAW: "sensor_msgs/msg/Image"}, reliable=False)
        rig.publish("/tf_static", transform(0, "map", CAMERA_FRAME, pose()))
        assert rig.show(RAW, raw_image(noise())).status == "recorded"
        rig.diagnostics()  # This one may have been under way.
        assert rig.diagnostics().message == "OK"


def test_a_parameter_file_that_ros_cannot_read_is_a_message(tmp_path):
    (tmp_path / "plain.yaml").write_text("mode: map\n")
    command = [*node_command(), "--params-file", tmp_path / "plain.yaml"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, "Traceback" in ended.stderr) == (1, False)
    assert "ros__parameters" in ended.stderr
