"""terdnet patrol: its files, scores and report."""

import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from samples import at, pose_message
from stage import BOX, OTHER, UPRIGHT, Card, ColourEngine, drive, lap, shot, truth_of, write_bag
from terdnet_ros.config import Config
from terdnet_ros.evaluation.metrics import Curve
from terdnet_ros.events.plan import Plan
from terdnet_ros.frames import Change
from terdnet_ros.images import read_rgb, write_image
from terdnet_ros.inputs.bag import Bag
from terdnet_ros.inputs.messages import decode_image, read_stamp
from terdnet_ros.inputs.writing import TRUTH, RouteBag

FRAMES = [*lap(1, [BOX]), shot(30, 110, [Card(30)])]


@pytest.fixture
def replay(terdnet, tmp_path, monkeypatch):
    """Gives the folder of a replay of FRAMES, on a map that goes on for 3 m more."""
    monkeypatch.setattr("terdnet_ros.detection.detector.load_engine", lambda _: ColourEngine())
    drive([*lap(0), *(shot(3 + i / 4, 50 + i) for i in range(10))], "map")
    own = write_bag(tmp_path / "<b>aisle & 3", FRAMES)

    def run(*options, bag=own, out=tmp_path / "out"):
        status, printed = terdnet("patrol", bag, "--out", out, *options)
        assert status == 0, printed
        return out

    return run


def read(path):
    return json.loads(path.read_text())


def test_a_replay_repeats_and_leaves_the_map_and_its_live_events_alone(replay, terdnet):
    drive(lap(1, [BOX]))
    folder = Config().map_path
    before = {path: path.read_bytes() for path in folder.iterdir()}
    first = (replay(out=folder) / "events.json").read_text()
    assert (replay(out=folder) / "events.json").read_text() == first
    assert {path: path.read_bytes() for path in before} == before
    (event,) = json.loads(first)
    assert (event["id"], event["kind"], event["state"]) == (1, "appeared", "open")
    assert read_rgb(folder / event["after"]).size
    assert terdnet("map", "accept", 1, "--run", folder)[0] == 0
    assert read(replay(out=folder) / "events.json") == []
    assert not list((folder / "crops").iterdir())


def test_a_failed_start_keeps_the_earlier_run_and_a_strangers_files(replay, terdnet, tmp_path):
    out, bag = replay(), next(tmp_path.glob("<b>*"))
    assert terdnet("patrol", bag, "--out", out, "--map", tmp_path / "absent")[0] == 1
    assert terdnet("patrol", bag, "--out", out, "--out-bag", bag)[0] == 1
    assert len(read(out / "events.json")) == 1
    (tmp_path / "report.html").write_text("mine")
    assert "report.html of its own" in terdnet("patrol", bag, "--out", tmp_path)[1]


@pytest.mark.parametrize("source", ["topic", "folder"])
def test_true_masks_give_scores_in_which_a_skipped_frame_is_a_miss(replay, tmp_path, source):
    for frame in FRAMES:
        write_image(tmp_path / "true" / f"{frame.stamp}.png", truth_of(frame) // 255)
    figures = read(
        replay("--truth", TRUTH if source == "topic" else tmp_path / "true") / "scores.json"
    )
    assert figures["frames"] == {"compared": 10, "no keyframe": 1}
    assert (figures["coverage"], figures["distance"]) == (50, pytest.approx(1.28))
    assert 85 < figures["masks"]["f1"] < 100 * 10 / 11
    assert 85 < figures["curve"][len(figures["curve"]) // 2]["recall"] < 92
    assert (figures["events"]["precision"], figures["events"]["recall"]) == (100, 100)


def test_events_are_scored_against_true_objects(replay, tmp_path):
    def scores(*cards):
        things = [{"after": card.centre, "size": [card.side] * 3} for card in cards]
        things.append({"before": BOX.centre, "after": BOX.centre, "size": [1, 1, 1]})
        (tmp_path / "truth.json").write_text(json.dumps({"objects": things}))
        return read(replay("--objects", tmp_path / "truth.json") / "scores.json")["events"]

    half, none = scores(replace(BOX, x=0.8), Card(9)), scores(Card(9))
    assert (half["recall"], half["precision"], half["false_events"]) == (50, 100, 0)
    assert half["median_position_error"] == pytest.approx(0.1, abs=0.03)
    assert (none["recall"], none["false_events_per_100_m"]) == (0, pytest.approx(100 / 1.28))


def test_an_event_where_the_true_masks_show_nothing_is_false(replay, tmp_path):
    for frame in lap(1, [OTHER]):
        write_image(tmp_path / "true" / f"{frame.stamp}.png", truth_of(frame))
    events = read(replay("--truth", tmp_path / "true") / "scores.json")["events"]
    assert (events["precision"], events["recall"], events["false_events"]) == (0, 0, 1)


def test_the_curve_trades_recall_for_precision():
    scores, everywhere = np.float32([[0.9, 0.6, 0.305, 0.305]]), np.full((1, 4), 255, np.uint8)
    curve = Curve()
    curve.add(Change(everywhere, everywhere, (), scores), np.array([[True, False, True, False]]))
    assert [(p["precision"], p["recall"]) for p in curve.points()] == [
        (50, 100),
        (50, 50),
        (100, 50),
    ]


def test_the_outputs_come_as_a_bag_too(replay, tmp_path):
    out = replay("--out-bag", tmp_path / "outputs")
    with Bag(tmp_path / "outputs") as bag:
        mask, event = bag.first("/scd/change_mask"), bag.first("/scd/events")
        assert (bag.count("/scd/result"), bag.count("/scd/events"), event.kind) == (
            11,
            1,
            "appeared",
        )
        np.testing.assert_equal(
            decode_image(mask), read_rgb(out / "masks" / f"{read_stamp(mask)}.png")
        )


def test_amcl_covariance_in_a_bag_holds_events_back(replay, tmp_path):
    lost = pose_message("PoseWithCovarianceStamped", 99, np.eye(4))
    lost.pose.covariance[0] = 4
    with RouteBag(tmp_path / "lost") as bag:
        bag.write("/amcl_pose", at(99), lost)
        for frame in FRAMES:
            bag.add(frame)
    out = replay(bag=tmp_path / "lost")
    assert read(out / "events.json") == []
    assert "unsure by 2 m" in read(out / "scores.json")["last_details"]["compared"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_report_stands_alone_and_its_slider_works_in_a_browser(replay, tmp_path):
    sync_playwright = pytest.importorskip("playwright.sync_api").sync_playwright

    report = shutil.copy(replay("--truth", TRUTH) / "report.html", tmp_path / "alone.html")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as driver:
        page = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=quiet
        ).new_page()
        heard = []
        page.on("request", lambda request: heard.append(request.url.partition(":")[0]))
        page.on("pageerror", heard.append)
        page.goto(f"file://{report}")
        assert page.inner_text("h1") == "Patrol of <b>aisle & 3"
        assert page.inner_text("#verdict") == "1 change confirmed, with 50% of the map checked."
        assert all(page.get_attribute(f"#route path.{s}", "d") for s in ("changed", "unseen"))
        page.click("#route a")
        redness = {}
        for position in ("0", "100"):
            page.fill("#event-1:target input", position)
            page.locator(".pair .after").screenshot(path=tmp_path / "shown.png")
            shown = read_rgb(tmp_path / "shown.png")
            redness[position] = np.mean((shown[..., 0] > 200) & (shown[..., 1] < 80))
    assert redness["0"] > 0.05 > 0.001 > redness["100"]
    assert set(heard) <= {"file", "data"}


@pytest.mark.parametrize("down", [0, 20, 40])
@pytest.mark.parametrize("world", ["z up", "y down"])
def test_the_route_is_drawn_from_above_however_the_camera_is_tilted(world, down):
    poses = np.tile(UPRIGHT, (3, 1, 1))
    poses[:, :3, :3] = poses[:, :3, :3] @ Rotation.from_euler("x", -down, degrees=True).as_matrix()
    poses[1, 0, 3], poses[2, 1, 3] = 8, 8
    if world == "y down":
        poses = np.linalg.inv(UPRIGHT) @ poses
    plan = Plan(poses, poses[:, :3, 3])
    corner, *ends = (plan.place(pose[:3, 3]) for pose in poses)
    assert [math.dist(corner, end) / plan.scale for end in ends] == pytest.approx([8, 8], abs=0.01)
