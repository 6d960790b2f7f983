"""Events, services and the lifecycle of the real node, over DDS on this host."""

import json
import math
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import PointCloud2
from std_srvs.srv import Trigger
from visualization_msgs.msg import MarkerArray

from rig import isolate_dds, node_command, running
from samples import at, noise, pose, raw_image
from stage import BOX, drive, lap, shot, write_bag
from terdnet_ros.config import Config
from terdnet_ros.evaluation.run_log import EVENT_STORE
from terdnet_ros.inputs.messages import CAMERA_INFO_TYPE, TF_TYPE, decode_image, read_stamp
from terdnet_ros.inputs.writing import (
    CAMERA_FRAME,
    CAMERA_INFO,
    IMAGE,
    TRUTH,
    camera_info,
    transform,
)
from terdnet_ros.msg import Event, Result
from terdnet_ros.srv import Accept, Check, Ignore, ListEvents, LoadMap, Prune

RAW = "/camera/image_raw"
NODE = "/scd/scd_node"


@pytest.fixture(autouse=True)
def _on_loopback():
    isolate_dds()


def connect(rig):
    rig.connect({"/tf": TF_TYPE, CAMERA_INFO: CAMERA_INFO_TYPE, RAW: "sensor_msgs/msg/Image"})


def image_for(rig, frame):
    """Its pose and calibration are published; the image is returned."""
    rig.publish(CAMERA_INFO, camera_info(frame.stamp, frame.camera))
    rig.publish("/tf", transform(frame.stamp, "map", CAMERA_FRAME, frame.pose))
    return raw_image(frame.image, seconds=frame.stamp / at(1))


def show(rig, frames):
    return [rig.show(RAW, image_for(rig, frame)) for frame in frames]


def check(rig, frames):
    answer = rig.ask("/scd/check", Check)
    for frame in frames:
        if not answer.done():
            rig.publish(RAW, image_for(rig, frame))
            rig.diagnostics()
    rig.wait(answer.done)
    return answer.result()


def set_parameter(rig, name, value):
    parameters = [Parameter(name, value=value).to_parameter_msg()]
    return rig.call(f"{NODE}/set_parameters", SetParameters, parameters=parameters).results[0]


def next_message(rig, topic):
    count = len(rig.heard[topic])
    rig.wait(lambda: len(rig.heard[topic]) > count + 1)  # The first may have been under way.
    return rig.heard[topic][-1]


def reported(rig):
    rig.diagnostics()
    return {entry.key: entry.value for entry in rig.diagnostics().values}


def test_an_event_is_published_kept_over_a_kill_and_cleared_or_accepted():
    drive(lap(0, depth=False), "map")
    command = node_command(model="terdnet-fast")
    with running(command) as rig:
        rig.listen("/scd/events", Event)
        rig.listen("/scd/change_points", PointCloud2)
        rig.listen("/scd/markers", MarkerArray)
        connect(rig)
        assert list(show(rig, lap(1, [BOX]))[-1].event_ids) == [1]
        cloud, markers = (
            next_message(rig, f"/scd/{name}") for name in ("change_points", "markers")
        )
        rig.process.kill()
    (event,) = rig.heard["/scd/events"]
    place = event.position
    assert (event.id, event.kind, event.header.frame_id) == (1, Event.APPEARED, "map")
    assert math.dist((place.x, place.y, place.z), BOX.centre) < 0.5
    assert decode_image(event.before).shape == decode_image(event.after).shape
    points = np.frombuffer(cloud.data, "<f4").reshape(cloud.width, 3)
    assert np.abs(points - BOX.centre).max() < 0.6
    assert {marker.ns for marker in markers.markers} >= {"keyframes", "coverage", "events"}

    with running(command) as rig:
        rig.listen("/scd/events", Event)
        rig.listen("/scd/cleared_events", Event)
        rig.listen("/scd/change_points", PointCloud2)
        connect(rig)
        show(rig, lap(2, [BOX])[:6] + lap(3)[:6])
        assert next_message(rig, "/scd/change_points").width == 0
        assert (rig.heard["/scd/events"], rig.heard["/scd/cleared_events"][0].id) == ([], 1)
        show(rig, lap(4, [BOX])[:7])
        assert not rig.call("/scd/accept", Accept, event_id=1).success
        assert rig.call("/scd/accept", Accept, event_id=2).success
        assert not show(rig, lap(5, [BOX])[3:4])[0].regions
        listed = rig.call("/scd/list_events", ListEvents, include_ended=True).events
        assert [event.state for event in listed] == [Event.CLEARED, Event.ACCEPTED]
        assert rig.call("/scd/undo", Trigger).success
        assert show(rig, lap(6, [BOX])[3:4])[0].regions


def test_a_paused_node_looks_only_when_asked_and_is_tuned_while_it_runs():
    drive(lap(0), "map")
    furnished = [shot(0, second, [BOX]) for second in range(1, 20)]
    with running(node_command(model="terdnet-fast", mode="detect", paused=True)) as rig:
        connect(rig)
        rig.publish(RAW, image_for(rig, furnished[0]))
        assert (reported(rig)["skipped"], rig.heard["/scd/result"]) == ("1", [])
        answer = check(rig, furnished)
        assert (answer.success, answer.changed, answer.result.status) == (True, True, "compared")
        lost = check(rig, [shot(50, second) for second in range(100, 120)])
        assert (lost.success, lost.result.status) == (False, Result.NO_KEYFRAME)
        assert not rig.call("/scd/check", Check, duration=-1.0).success

        assert rig.call("/scd/resume", Trigger).success
        assert set_parameter(rig, "min_region", 1).successful
        assert not show(rig, [shot(0, 200, [BOX])])[0].regions
        assert "less than 1" in set_parameter(rig, "threshold", 7.0).reason
        assert "fixed" in set_parameter(rig, "model", "terdnet-sam-b").reason
        assert set_parameter(rig, "min_region", 0.001).successful
        assert show(rig, [shot(0, 201, [BOX])])[0].regions
        assert rig.call("/scd/ignore", Ignore, box=[*BOX.centre, 1.0, 1.0, 1.0]).success
        assert not show(rig, [shot(0, 202, [BOX])])[0].regions
        assert rig.call("/scd/pause", Trigger).success
        assert reported(rig)["state"] == "paused"


def test_maps_are_switched_inspected_and_pruned_and_the_rate_is_capped():
    with running(node_command(mode="map", max_rate=1)) as rig:
        connect(rig)
        for index, frame in enumerate(lap(0)[:5]):
            send = rig.publish if index % 2 else rig.show
            send(RAW, image_for(rig, frame))
        assert [read_stamp(result) for result in rig.heard["/scd/result"]] == [at(0), at(1), at(2)]
        assert "no map in" in rig.call("/scd/load_map", LoadMap, path="upstairs").message
        assert "2 remain" in rig.call("/scd/prune", Prune, keyframe_ids=[2]).message
        assert rig.call("/scd/prune", Prune, purge=True).message.startswith("Deleted 1 ")
        assert rig.call("/scd/load_map", LoadMap, path="upstairs", create=True).success
        show(rig, lap(1)[:1])
        (path,) = rig.call(f"{NODE}/get_parameters", GetParameters, names=["map_path"]).values
        assert path.string_value == str(Config().map_path.with_name("upstairs"))
        assert "upstairs: 1 keyframes" in rig.call("/scd/map_info", Trigger).message
        assert "has 2 keyframes" in rig.call("/scd/load_map", LoadMap, path="map").message


def test_a_lifecycle_manager_runs_the_node_and_a_wrong_request_does_no_harm():
    def change(transition):
        asked = Transition(id=getattr(Transition, f"TRANSITION_{transition}"))
        return rig.call(f"{NODE}/change_state", ChangeState, transition=asked).success

    with running(node_command(autostart=False, mode="detect")) as rig:
        assert rig.call(f"{NODE}/get_state", GetState).current_state.label == "unconfigured"
        assert (change("ACTIVATE"), change("CONFIGURE")) == (False, False)
        rig.wait(lambda: "no map" in rig.diagnostics().message)
        assert set_parameter(rig, "mode", "map").successful
        assert change("CONFIGURE")
        connect(rig)
        rig.publish(RAW, image_for(rig, shot(0, 1)))
        assert (reported(rig)["skipped"], change("ACTIVATE")) == ("1", True)
        assert show(rig, [shot(0, 2)])[0].status == Result.RECORDED
        assert (change("DEACTIVATE"), change("CLEANUP")) == (True, True)
        assert len(drive(lap(0)[:1], "map")) == 1  # The map's lock is free.
        assert (change("CONFIGURE"), change("ACTIVATE")) == (True, True)
        connect(rig)
        assert show(rig, [shot(1, 3)])[0].keyframe_id == 2
        assert (change("ACTIVE_SHUTDOWN"), rig.interrupt()) == (True, 0)


def test_two_cameras_keep_two_maps_and_follow_simulated_time():
    rear = [*node_command(mode="map", image_topic="/rear", use_sim_time=True), "-r", "__ns:=/rear"]
    with running(node_command(mode="map")) as front, running(rear) as rig:
        rig.listen("/rear/result", Result)
        rig.listen("/rear/change_points", PointCloud2)
        clock = rig.node.create_publisher(Clock, "/clock", 1)
        rig.connect(
            {"/tf_static": TF_TYPE, **dict.fromkeys((RAW, "/rear"), "sensor_msgs/msg/Image")}
        )
        rig.wait(clock.get_subscription_count)
        clock.publish(Clock(clock=Time(seconds=42).to_msg()))
        rig.publish("/tf_static", transform(0, "map", CAMERA_FRAME, pose()))
        rig.publish("/rear", raw_image(noise()))
        assert rig.show(RAW, raw_image(noise())).detail == "new keyframe"
        rig.wait(lambda: rig.heard["/rear/result"])
        assert rig.heard["/rear/result"][0].detail == "new keyframe"
        assert read_stamp(next_message(rig, "/rear/change_points")) == at(42)
        assert front.process.poll() is None
    assert sorted(path.name for path in Config().map_path.parent.iterdir()) == ["map", "map.rear"]


def test_the_replay_node_scores_what_the_node_publishes(tmp_path):
    drive(lap(0), "map")
    frames = lap(1, [BOX], depth=False)
    # The last images come in a burst, of which the node can take only some.
    frames += [replace(frames[-1], stamp=frames[-1].stamp + 1000 * i) for i in range(1, 9)]
    bag = write_bag(tmp_path / "bag", frames)
    subject = node_command(
        model="terdnet-fast", mode="detect", image_topic=IMAGE, events_path=tmp_path / EVENT_STORE
    )
    with running(subject):
        replay = node_command("replay_node", bag=bag, truth=TRUTH, out=tmp_path, rate=0.5)
        subprocess.run(replay, check=True, timeout=300)
    figures = json.loads((tmp_path / "scores.json").read_text())
    compared, dropped = figures["frames"]["compared"], figures["frames"]["dropped"]
    assert (compared + dropped, len(list((tmp_path / "masks").iterdir()))) == (18, compared)
    assert 70 * compared / 18 < figures["masks"]["f1"] <= 100 * compared / 18
    assert (figures["event_count"], figures["events"]["recall"]) == (1, 100)


def test_a_paused_node_notices_the_lap_between_two_checks_at_one_waypoint():
    with running(node_command(paused=True)) as rig:
        connect(rig)
        assert check(rig, [shot(0, i / 10) for i in range(5)]).result.status == Result.RECORDED
        rig.publish(RAW, image_for(rig, shot(5, 3)))
        rig.diagnostics()
        assert check(rig, [shot(0, 6 + i / 10) for i in range(5)]).result.status == Result.COMPARED
