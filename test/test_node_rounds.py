"""Inspection points, coverage and updates through the real node, and the two examples."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from std_srvs.srv import Trigger

from rig import isolate_dds, node_command, running
from samples import ROOT, at
from stage import BOX, drive, lap, moved, parked, shot
from terdnet_ros.inputs.writing import raw_image
from terdnet_ros.msg import Event
from terdnet_ros.srv import Accept, Check, ListEvents, ListPoints, RemovePoint
from test_node_services import RAW, connect, image_for, show

UPDATES, IMAGE = "/scd/event_updates", "sensor_msgs/msg/Image"


@pytest.fixture(autouse=True)
def _on_loopback():
    isolate_dds()


def node(**parameters):
    return running(node_command(model="terdnet-fast", **parameters))


@contextmanager
def example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def stream(rig, frame, until):
    """The camera runs on, as it would."""
    began = time.monotonic()
    while not until():
        seconds = time.monotonic() - began
        assert seconds < 120
        rig.publish(RAW, image_for(rig, replace(frame, stamp=frame.stamp + at(seconds))))
        rig.spin_to(time.monotonic() + 0.5)


def check(rig, frame, **request):
    answer = rig.ask("/scd/check", Check, **request)
    stream(rig, frame, answer.done)
    return answer.result()


def test_half_a_lap_a_kill_and_a_restart_leave_the_other_half_in_the_report(terdnet, tmp_path):
    def drive_of(number):
        return [shot(0.4 * i, 100 * number + i) for i in range(12)]

    drive(drive_of(0), "map")
    with node() as rig:
        connect(rig)
        show(rig, drive_of(1)[:6])
        rig.spin_to(time.monotonic() + 3.5)
        rig.process.kill()
    with node() as rig:
        connect(rig)
        assert terdnet("report", "--out", tmp_path)[0] == 0
    (missing,) = json.loads((tmp_path / "report.json").read_text())["not_inspected"]
    assert (missing["reason"], missing["keyframes"]) == ("not visited", [8, 9, 10, 11, 12])


def test_a_named_point_answers_with_a_verdict_and_the_example_walks_to_it(tmp_path):
    with node(paused=True) as rig:
        connect(rig)
        assert (
            "shares"
            in rig.call("/scd/check", Check, name="a", rectangle=[0.0, 0.0, 9.0, 9.0]).message
        )
        frames = shot(0.6, 100), shot(0.62, 200), shot(0.6, 300, [BOX]), shot(9, 400)
        answers = [check(rig, frame, name="valve 3") for frame in frames]
        assert [a.verdict for a in answers] == ["recorded", "unchanged", "changed", "not seen"]
        assert [(a.success, a.changed) for a in answers[1:]] == [
            (True, False),
            (True, True),
            (False, False),
        ]
        assert check(rig, shot(0.6, 500, [BOX]), name="valve 3", record=True).verdict == "recorded"

        poses = rig.node.create_publisher(PoseWithCovarianceStamped, "/amcl_pose", 1)
        rig.listen("/goal_pose", PoseStamped)
        (tmp_path / "round.csv").write_text("0.6, 0, 90, valve 3\n\n")
        with example("walk_waypoints.py", tmp_path / "round.csv") as walker:
            rig.wait(lambda: rig.heard["/goal_pose"] and poses.get_subscription_count() > 1)
            (arrived := PoseWithCovarianceStamped()).pose.pose = rig.heard["/goal_pose"][0].pose
            poses.publish(arrived)
            stream(rig, shot(0.6, 600, [BOX]), lambda: walker.poll() is not None)
            assert walker.stdout.read() == "valve 3: unchanged\n"

        (point,) = rig.call("/scd/list_points", ListPoints).points
        assert (point.name, point.verdict, point.recorded.sec // 100) == ("valve 3", "unchanged", 5)
        assert [
            rig.call("/scd/remove_point", RemovePoint, name="valve 3").success for _ in "12"
        ] == [True, False]


@contextmanager
def ticket_system():
    tickets = []

    class Inbox(BaseHTTPRequestHandler):
        def do_POST(self):
            tickets.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Inbox) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", tickets
        server.shutdown()


def test_every_change_to_an_event_is_published_and_the_bridge_catches_up(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    drive(lap(0), "map")
    with node(mode="detect") as rig, ticket_system() as (url, tickets):
        rig.listen(UPDATES, Event, latched=True)
        connect(rig)
        show(rig, moved(lap(1, [BOX]), 30, 0, 90))
        assert "known places" in rig.diagnostics().message.lower()
        with example("ticket_bridge.py", url, tmp_path / "bookmark"):
            rig.wait(lambda: tickets)
            assert rig.call("/scd/realign", Trigger).success
            rig.wait(lambda: rig.heard[UPDATES][-1].position.x > 20)
            assert rig.call("/scd/accept", Accept, event_id=1).success
            rig.wait(lambda: tickets[-1]["state"] == rig.heard[UPDATES][-1].state == "accepted")
        first, *_, last = rig.heard[UPDATES]
        assert (first.uid, first.camera, first.state) == (
            tickets[0]["uid"],
            "camera_optical",
            "open",
        )
        missed = [
            rig.call("/scd/list_events", ListEvents, after_revision=e.revision).events
            for e in (first, last)
        ]
        assert [[event.state for event in own] for own in missed] == [["accepted"], []]


def test_the_node_needs_no_poses_and_takes_a_mask_to_exclude():
    drive(parked(0)[:1], "map", use_pose=False)
    with node(use_pose=False, exclude_topic="/forklifts") as rig:
        rig.connect({RAW: IMAGE, "/forklifts": IMAGE})
        for number, is_excluded in ((1, True), (2, False)):
            for frame in parked(number, [BOX])[:5]:
                mask = np.uint8(is_excluded) * (frame.image[..., 0] > 200)
                result = rig.show(
                    RAW,
                    raw_image(frame.stamp, frame.image),
                    ("/forklifts", raw_image(frame.stamp, mask)),
                )
            assert (bool(result.regions), list(result.event_ids)) == (True, [1] * (not is_excluded))
