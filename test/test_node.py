"""The real node in its own process, over DDS on this host."""

import os
import subprocess
from contextlib import closing
from importlib.util import find_spec

import numpy as np
import pytest
from rcl_interfaces.srv import DescribeParameters
from sensor_msgs.msg import Image
from tf2_msgs.msg import TFMessage

from demo import replay, revisited
from rig import isolate_dds, node_command, running
from samples import DEMO_BAG, at, f1, noise, pose, raw_image, room, with_carton
from terdnet_ros.config import Config
from terdnet_ros.evaluation.metrics import score
from terdnet_ros.frames import Kind, Located, State, Status
from terdnet_ros.images import read_rgb
from terdnet_ros.inputs.messages import TF_TYPE, decode_image, read_stamp
from terdnet_ros.inputs.writing import CAMERA_FRAME, IMAGE, transform
from terdnet_ros.mapping.store import KeyframeStore
from terdnet_ros.msg import Event, Result

RAW = "/camera/image_raw"
RAW_TYPE = "sensor_msgs/msg/Image"


@pytest.fixture(autouse=True)
def _on_loopback():
    isolate_dds()


def park(rig, topics=()):
    """A robot whose camera stands at the map's origin."""
    rig.connect({"/tf_static": TF_TYPE, RAW: RAW_TYPE, **dict(topics)})
    rig.publish("/tf_static", transform(0, "map", CAMERA_FRAME, pose()))


def counters(rig):
    return {entry.key: entry.value for entry in rig.diagnostics().values}


def stored():
    return closing(KeyframeStore(Config().map_path))


def test_two_laps_with_default_settings_give_the_masks_of_a_replay(terdnet, tmp_path):
    with running(node_command(image_topic=IMAGE)) as rig:
        outcomes = list(replay(rig, DEMO_BAG))
        assert rig.interrupt() == 0
    statuses = [outcome.result.status for outcome in outcomes]
    first_lap = statuses.index(Result.COMPARED)
    assert first_lap >= 0.4 * len(statuses)
    assert set(statuses[:first_lap]) == {Result.RECORDED}
    assert len(rig.heard["/scd/change_mask"]) == statuses.count(Result.COMPARED)
    assert score([outcome.counts for outcome in revisited(outcomes)]).pooled_f1 > 82

    some = ["--start", 34, "--end", 42, "--depth-topic", "none", "--out", tmp_path]
    assert terdnet("patrol", DEMO_BAG, *some)[0] == 0
    live = {read_stamp(mask): decode_image(mask) for mask in rig.heard["/scd/change_mask"]}
    replayed = {int(path.stem): read_rgb(path) for path in (tmp_path / "masks").iterdir()}
    assert len(replayed) == 8
    assert any(mask.any() for mask in replayed.values())
    # The node starts its second lap with a correction of the poses, and the replay without.
    assert np.mean([live[stamp] != mask for stamp, mask in replayed.items()]) < 0.002


def test_a_map_survives_a_kill_and_every_output_belongs_to_its_image():
    with running(node_command(mode="map")) as rig:
        park(rig)
        assert rig.show(RAW, raw_image(room())).status == Result.RECORDED
        rig.process.kill()
    furnished, truth = with_carton(room())
    live = raw_image(furnished[..., ::-1], "bgr8", seconds=7.5)
    with running(node_command(mode="detect")) as rig:
        rig.listen("/scd/overlay", Image)
        rig.listen("/scd/keyframe", Image)
        park(rig)
        result = rig.show(RAW, live)
        rig.wait(lambda: rig.latest("overlay", live) and rig.latest("keyframe", live))
        assert counters(rig)["device"].startswith(("cpu", "cuda"))
    mask = rig.latest("change_mask", live)
    assert (mask.encoding, mask.header.frame_id) == ("mono8", CAMERA_FRAME)
    assert f1(decode_image(mask)[..., 0], truth) > 80
    assert (result.keyframe_id, read_stamp(result), result.valid_fraction) == (1, at(7.5), 1)
    assert result.regions[0].x == pytest.approx(250, abs=20)
    assert decode_image(rig.latest("overlay", live))[truth > 0, 0].mean() > 127


def test_a_fast_camera_gets_its_newest_frame_even_at_ctrl_c():
    with running(node_command(mode="map")) as rig:
        park(rig)
        rig.show(RAW, raw_image(room()))
    with running(node_command()) as rig:
        park(rig)
        image = room()[::2, ::2]
        for second in range(1, 31):
            rig.publish(RAW, raw_image(image, seconds=second))
        rig.wait(lambda: any(read_stamp(result) == at(30) for result in rig.heard["/scd/result"]))
        report = counters(rig)
        assert int(report["compared"]) + int(report["superseded"]) == int(report["received"])
        assert int(report["compared"]) < 30
        rig.publish(RAW, raw_image(image, seconds=31))
        assert rig.interrupt() == 0


def test_bad_frames_are_counted_and_never_recorded():
    with running(node_command(mode="map")) as rig:
        park(rig)
        faults = {
            "too few": raw_image(noise(), height=49),
            "h264": raw_image(noise(), "h264"),
            "black": raw_image(noise() * 0),
        }
        for reason, image in faults.items():
            result = rig.show(RAW, image)
            assert (result.status, reason in result.detail) == (Result.UNUSABLE_IMAGE, True)
        assert "black" in rig.diagnostics().message
        assert rig.show(RAW, raw_image(noise())).status == Result.RECORDED
        assert counters(rig)["unusable image"] == "3"
    assert not rig.heard["/scd/change_mask"]


@pytest.mark.skipif(not find_spec("message_filters"), reason="needs ROS 2's message_filters")
def test_depth_is_joined_to_its_image():
    with running(node_command(mode="map", depth_topic="/depth")) as rig:
        park(rig, {"/depth": RAW_TYPE})
        for seconds, millimetres in ((1, 1000), (2.01, 2000)):
            depth = np.full((48, 64), millimetres, np.uint16)
            rig.publish("/depth", raw_image(depth, "16UC1", seconds))
        rig.show(RAW, raw_image(noise(), seconds=2))
    with stored() as store:
        assert store.load(1).depth.mean() == 2


@pytest.mark.skipif(not find_spec("message_filters"), reason="needs ROS 2's message_filters")
def test_depth_that_is_never_in_step_is_named_and_its_images_go_on():
    with running(node_command(mode="map", depth_topic="/depth")) as rig:
        park(rig, {"/depth": RAW_TYPE})
        for second in range(1, 30):
            rig.publish("/depth", raw_image(np.ones((48, 64), np.uint16), "16UC1", second + 0.1))
            rig.publish(RAW, raw_image(noise(), seconds=second))
            if "never stamped within 20 ms" in rig.diagnostics().message:
                break
        rig.wait(lambda: counters(rig)["recorded"] == str(second))
        assert second < 29


def test_a_misspelt_topic_is_reported_with_those_that_exist():
    with running(node_command(mode="map", image_topic="/camera/imgae")) as rig:
        rig.node.create_publisher(Image, RAW, 1)
        rig.wait(lambda: f"Topics of that kind: {RAW}" in rig.diagnostics().message)
        assert "Nothing is arriving on /camera/imgae" in rig.diagnostics().message
        rig.node.create_publisher(TFMessage, "/camera/imgae", 1)
        rig.wait(lambda: "imgae carries tf2_msgs/msg/TFMessage" in rig.diagnostics().message)


def test_tf_in_another_namespace_is_pointed_out():
    with running(node_command(mode="map")) as rig:
        rig.node.create_publisher(TFMessage, "/robot1/tf", 1)
        rig.connect({RAW: RAW_TYPE})
        assert rig.show(RAW, raw_image(noise())).status == Result.NO_POSE
        rig.wait(lambda: "Set tf_topic to: /robot1/tf" in rig.diagnostics().message)


def test_every_parameter_is_described():
    with running(node_command(mode="map", max_distance=1)) as rig:
        rig.diagnostics()
        client = rig.node.create_client(DescribeParameters, "/scd/scd_node/describe_parameters")
        rig.wait(client.service_is_ready)
        answer = client.call_async(DescribeParameters.Request(names=list(Config.model_fields)))
        rig.wait(answer.done)
    described = [descriptor.description for descriptor in answer.result().descriptors]
    assert described == [field.description for field in Config.model_fields.values()]


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ({"image_topik": "/a"}, "did you mean 'image_topic'"),
        ({"image_topic": "/a b"}, "topic name"),
        ({"device": "cuda"}, "CUDA"),
    ],
)
def test_a_wrong_setting_stops_the_node_with_a_message(parameters, complaint):
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    ended = subprocess.run(
        node_command(**parameters), capture_output=True, text=True, env=no_gpu, timeout=120
    )
    assert (ended.returncode, complaint in ended.stderr) == (1, True)
    assert "Traceback" not in ended.stderr


def test_the_message_names_every_status():
    assert all(getattr(Result, status.name) == status.value for status in Status)


def test_the_message_names_every_kind_and_state_of_event():
    for value in (*Kind, *Located, *State):
        assert getattr(Event, value.name) == value.value
