"""Coverage, inspection points and the morning report."""

import json
import shutil
import time
from dataclasses import replace

import numpy as np
import pytest

from samples import at
from stage import BOX, OTHER, PERSON, Card, drive, lap, patrol, shot
from terdnet_ros.errors import InputError
from terdnet_ros.events.plan import Floor, Plan
from terdnet_ros.events.points import Verdict
from terdnet_ros.events.report import as_time
from terdnet_ros.images import write_image

DAY, NAME = 864, "<i>extinguisher</i> 12'; --"
LEFT, RIGHT = (0, 0, 0.35, 1), (0.4, 0.4, 0.75, 0.9)


@pytest.fixture
def report(terdnet, tmp_path):
    def written(*options):
        status, printed = terdnet("report", "--out", tmp_path / "report", *options)
        assert status == 0, printed
        return json.loads((tmp_path / "report" / "report.json").read_text())

    return written


def aisle(number, **options):
    return [shot(4 + i / 4, 100 * number + 50 + i / 2, **options) for i in range(10)]


def check(frame, rectangle=()):
    with patrol() as route:
        return route.points.check(route.detector, NAME, frame, rectangle)


def test_events_are_new_still_open_or_cleared(report):
    gone = Card(0.1, z=1.5, side=0.3)
    drive(lap(0), "map")
    drive(lap(1, [BOX, gone]))
    drive(lap(2 * DAY, [BOX, OTHER]))
    lists = report()
    assert [[e["id"] for e in lists[name]] for name in ("new", "still_open", "cleared")] == [
        [3],
        [1],
        [2],
    ]
    assert len(report("--since", "0")["new"]) == 2
    assert len({e["uid"] for name in ("new", "still_open", "cleared") for e in lists[name]}) == 3


def test_each_stretch_that_was_not_inspected_has_its_reason_and_its_last_time(report):
    drive(lap(0) + aisle(0), "map")
    drive(lap(1) + aisle(1))
    drive(lap(2 * DAY, pose_sigma=2))
    unsure, skipped = (facts := report())["not_inspected"]
    assert (unsure["reason"], skipped["reason"], facts["coverage"]) == (
        "unsure pose",
        "not visited",
        0,
    )
    assert (skipped["keyframes"], skipped["length"]) == (list(range(11, 21)), 2.25)
    assert at(150) <= skipped["inspected"] == skipped["normal"] < at(155)


def test_a_map_that_was_never_patrolled_is_not_all_clear(terdnet, tmp_path):
    drive(lap(0), "map")
    status, printed = terdnet("report", "--out", tmp_path)
    assert (status, "nothing is known" in printed, "No changes" in printed) == (0, True, False)


@pytest.mark.parametrize(
    ("since", "status"),
    [("12h", 0), ("2027-01-31 18:00", 0), ("2027-01-31T18:00Z", 0), ("dawn", 1), ("9" * 400, 1)],
)
def test_since_takes_a_time_or_an_age(terdnet, tmp_path, since, status):
    drive(lap(0)[:2], "map")
    assert terdnet("report", "--out", tmp_path, "--since", since)[0] == status


def test_times_are_local(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        assert (as_time(at(1_800_000_000)), as_time(at(75.25))) == (
            "2027-01-15 17:00:00 JST",
            "1:15.2",
        )
    time.tzset()


def test_a_point_is_recorded_and_then_unchanged_changed_or_not_seen():
    drive(lap(0)[:1], "map")
    frames = {
        Verdict.RECORDED: shot(0.6, 1),
        Verdict.UNCHANGED: shot(0.65, 2),
        Verdict.CHANGED: shot(0.6, 3, [BOX]),
    }
    assert [check(frame).verdict for frame in frames.values()] == list(frames)
    unseen = (
        shot(9, 4),
        shot(0.6, 5, [replace(PERSON, y=1.5, x=0.6)]),
        replace(shot(0.6, 6), image=np.zeros((240, 320, 3), np.uint8)),
    )
    assert {(check(frame).verdict, check(frame).normal) for frame in unseen} == {
        (Verdict.NOT_SEEN, at(2))
    }


def test_a_rectangle_narrows_a_point_to_its_item_and_is_kept():
    drive(lap(0)[:1], "map")
    check(shot(0.6, 1), LEFT)
    assert check(shot(0.6, 2, [BOX])).verdict is Verdict.UNCHANGED
    assert check(shot(1.4, 3)).verdict is Verdict.NOT_SEEN
    assert check(shot(0.6, 4, [BOX]), RIGHT).verdict is Verdict.CHANGED
    with pytest.raises(InputError, match="shares from 0 to 1"):
        check(shot(0.6, 5), (0, 0, 320, 240))


def test_a_point_sees_what_is_too_small_for_a_whole_frame():
    speck = shot(0.6, 100, [replace(BOX, side=0.035)])
    drive([shot(0.6, 0)], "map")
    check(shot(0.6, 1))
    assert (drive([speck])[0].change.regions, check(speck).verdict) == ((), Verdict.CHANGED)


def test_points_are_listed_recorded_anew_and_removed_by_command(terdnet, tmp_path, colour_engine):
    drive(lap(0)[:1], "map")
    for name, cards in (("empty", []), ("box", [BOX])):
        write_image(tmp_path / f"{name}.png", shot(0.6, 0, cards).image)
    assert terdnet("points", "record", NAME, tmp_path / "empty.png")[0] == 0
    assert terdnet("points", "check", NAME, tmp_path / "box.png") == (0, "changed\n")
    assert terdnet("points", "record", NAME)[0] == 0
    assert terdnet("points", "check", NAME, tmp_path / "box.png") == (0, "unchanged\n")
    assert [p["name"] for p in json.loads(terdnet("points", "list", "--json")[1])] == [NAME]
    assert [terdnet("points", "remove", NAME)[0] for _ in range(2)] == [0, 1]


def test_map_info_comes_as_json(terdnet):
    drive(lap(0), "map")
    drive(lap(1, [BOX]))
    facts = json.loads(terdnet("map", "info", "--json")[1])
    assert (facts["keyframes"], facts["frame"], len(facts["open_events"])) == (10, "map", 1)


@pytest.fixture
def floor(tmp_path):
    write_image(tmp_path / "site.pgm", np.full((100, 200), 254, np.uint8))
    (path := tmp_path / "map.yaml").write_text(
        "image: site.pgm\nresolution: 0.05\norigin: [-2, -1, 0]\nnegate: 0\n"
    )
    return path


def test_the_floor_plan_lies_where_its_origin_says(floor):
    poses = np.array([frame.pose for frame in lap(0)])
    plan = Plan(poses, poses[:, :3, 3], Floor.from_nav2(floor))
    across, _, _, down, left, top = plan.floor_matrix
    assert (left, top + down) == pytest.approx(plan.place((-2, -1, 0)), abs=0.2)
    assert (across, down) == pytest.approx((10 * plan.scale, 5 * plan.scale), abs=0.2)
    floor.write_text("image: site.pgm\n")
    with pytest.raises(InputError, match="resolution, origin"):
        Floor.from_nav2(floor)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_fits_a_phone_and_names_stay_text(report, floor, tmp_path):
    drive(lap(0) + aisle(0), "map")
    drive(lap(1, [BOX]))
    check(shot(0.6, 1))
    check(shot(0.6, 200, [BOX]))
    report("--plan", floor)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page, heard = browser.new_page(viewport={"width": 360, "height": 700}), []
        page.on("request", lambda request: heard.append(request.url.partition(":")[0]))
        page.goto(f"file://{tmp_path}/report/report.html")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.inner_text("#point-1 h3") == f"P1. {NAME}"
        assert "Not visited" in page.inner_text("#not-inspected")
        assert "points changed: 1" in page.inner_text("#verdict")
        picture, outline = (
            page.locator(f"#event-1 {part}").bounding_box() for part in (".after", "polygon")
        )
        assert 0.3 < outline["height"] / picture["height"] < 0.7
        assert page.locator("#route image").count() == 1
    assert set(heard) <= {"file", "data"}
