from contextlib import closing, suppress
from dataclasses import asdict, replace
from shutil import copytree

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samples import ROOT, frame, poses, room
from stage import BOX, LENS, OTHER, Card, dimmed, drive, lap, parked, patrol, raised, shot
from terdnet_ros.config import Config
from terdnet_ros.errors import MapError, TerdnetError
from terdnet_ros.frames import Kind, Reason, Status
from terdnet_ros.geometry.view import View
from terdnet_ros.images import write_image
from terdnet_ros.mapping.store import KeyframeStore
from terdnet_ros.mapping.zones import Box, Zones


def in_use():
    with closing(KeyframeStore(Config().map_path)) as store:
        return store.poses()[0]


def flagged(results):
    return max(result.change.changed_fraction for result in results)


@pytest.fixture
def mapped():
    drive(lap(0), "map")


@pytest.mark.parametrize("depth", [True, False])
def test_an_accepted_change_is_normal_until_it_is_undone(terdnet, depth):
    drive(lap(0, depth=depth), "map")
    drive(lap(1, [BOX], depth=depth))
    original = in_use()
    assert terdnet("map", "accept", 1)[0] == 0
    assert flagged(drive(lap(2, [BOX], depth=depth))) == 0
    assert [event.kind for event in raised(drive(lap(3, depth=depth)))] == [Kind.DISAPPEARED]
    assert terdnet("map", "undo") == (0, "Undid: accept event 1.\n")
    assert in_use() == original
    assert flagged(drive(lap(4, depth=depth))) == 0


def test_accepting_one_change_adopts_no_other_and_a_second_keeps_the_first(mapped, terdnet):
    low, high = sorted(raised(drive(lap(1, [BOX, OTHER]))), key=lambda event: event.position[2])
    terdnet("map", "accept", low.id)
    results = drive(lap(2, [BOX, OTHER]))
    assert {(len(result.change.regions), result.in_view) for result in results} == {(1, (high.id,))}
    terdnet("map", "accept", high.id)
    assert flagged(drive(lap(3, [BOX, OTHER]))) == 0


def test_a_keyframe_that_no_frame_replaced_ignores_the_accepted_box(mapped, terdnet):
    drive(parked(1, [BOX], x=0))
    terdnet("map", "accept", 1)
    assert 10 in in_use()
    assert flagged(drive(lap(2, [BOX]))) == 0


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["accept", 7], "no open event 7"),
        (["accept", 2**70], "Cannot read"),
        (["undo"], "no edit to undo"),
        (["ignore"], "Give one of"),
        (["ignore", "--rectangle", 0, 400, 640, 480], "shares from 0 to 1"),
        (["ignore", "--box", 0, 0, 0, 1, 1, "nan"], "finite"),
        (["ignore", "--remove", 3], "no zone 3"),
        (["prune", "--keyframe", 99], "no keyframe 99"),
    ],
)
def test_a_wrong_edit_is_named_and_changes_nothing(mapped, terdnet, arguments, complaint):
    drive(lap(1, [BOX])[:4])
    before = terdnet("map", "info")
    status, printed = terdnet("map", *arguments)
    assert (status, complaint in printed, terdnet("map", "info")) == (1, True, before)


def test_a_map_that_is_being_recorded_is_not_edited_from_outside(mapped, terdnet):
    with patrol("auto"):
        assert "use its services" in terdnet("map", "prune")[1]


@pytest.mark.parametrize("option", ["--rectangle", "--mask"])
def test_an_ignored_part_of_the_image_is_not_compared(mapped, terdnet, tmp_path, option):
    write_image(tmp_path / "body.png", np.uint8(255) * (np.arange(48) >= 24)[:, None].repeat(64, 1))
    values = [0, 0.5, 1, 1] if option == "--rectangle" else [tmp_path / "body.png"]
    assert terdnet("map", "ignore", option, *values) == (0, "Added zone 1.\n")
    results = drive(lap(1, [BOX, OTHER]))
    assert not any(result.change.valid[121:].any() for result in results)
    assert [round(event.position[2], 1) for event in raised(results)] == [OTHER.z]
    assert "zone 1: 50% of the image" in terdnet("map", "info")[1]
    terdnet("map", "ignore", "--remove", 1)
    assert len(raised(drive(lap(2, [BOX, OTHER])))) == 1


def test_an_ignored_screen_ends_its_event_but_what_stands_before_it_counts(mapped, terdnet):
    screen = Card(0.7, 3.95, 0.6, 1.2, (20, 240, 240))
    assert len(raised(drive(lap(1, [screen])))) == 1
    terdnet("map", "ignore", "--event", 1)
    assert "open event" not in terdnet("map", "info")[1]
    assert flagged(drive(lap(2, [screen]))) == 0
    assert [round(event.position[1], 1) for event in raised(drive(lap(3, [screen, BOX])))] == [
        BOX.y
    ]


@given(poses, st.tuples(*[st.floats(-0.4, 0.4)] * 2), st.floats(1, 9))
def test_a_box_covers_the_pixel_of_its_centre_and_nothing_from_behind(pose, slope, depth):
    view, ray = View.from_image(shot(0, 0).image, LENS), np.array([*slope, 1])
    x, y = np.rint(view.lens.project(ray[None])[0]).astype(int)
    ahead, behind = (
        Box.from_numbers([*(pose @ [*(d * ray), 1])[:3], 0.5, 0.5, 0.5]) for d in (depth, -depth)
    )
    assert ahead.seen_in(view, pose)[y, x]
    assert not behind.seen_in(view, pose).any()


def test_pruning_retires_and_only_purging_deletes(mapped, terdnet):
    assert "Retired 0 keyframes" in terdnet("map", "prune")[1]
    terdnet("map", "prune", "--keyframe-distance", 0.2)
    terdnet("map", "prune", "--box", 0, 0, 1, 1, 1, 1)
    assert in_use() == [6, 8, 10]
    terdnet("map", "undo")
    assert in_use() == [2, 4, 6, 8, 10]
    size = (Config().map_path / "map.sqlite3").stat().st_size
    assert "Deleted 6 retired" in terdnet("map", "prune", "--keyframe", 4, "--purge")[1]
    assert (Config().map_path / "map.sqlite3").stat().st_size < 0.7 * size
    assert (terdnet("map", "undo")[0], in_use()) == (1, [2, 6, 8, 10])
    assert all(result.change for result in drive(lap(1)))


def test_a_purge_alone_does_not_thin_a_dense_map(terdnet):
    drive([shot(0, 0), shot(0.06, 1)], "map", keyframe_distance=0.05)
    assert (terdnet("map", "prune", "--purge")[0], in_use()) == (0, [1, 2])


@pytest.mark.parametrize("blurred", [{0}, {4}, {3, 4}])
def test_a_blurred_frame_gives_way_to_its_sharp_neighbours(blurred):
    frames = [replace(one, image=room(3 * i)) for i, one in enumerate(lap(0))]
    for index in blurred:
        frames[index] = replace(frames[index], image=cv2.blur(frames[index].image, (13, 1)))
    assert {result.status for result in drive(frames, "map")} == {Status.RECORDED}
    with closing(KeyframeStore(Config().map_path)) as store:
        kept = {store.load(i).stamp for i in store.poses()[0]}
    assert kept == {frame.stamp for index, frame in enumerate(frames) if index not in blurred}


def test_a_place_keeps_a_day_and_a_night_appearance(mapped, terdnet):
    drive(dimmed(lap(1)), "map")
    assert len(in_use()) == 10
    drive(dimmed(lap(1)), "map", appearance="night")
    assert all(result.match.keyframe_id <= 10 for result in drive(lap(2)))
    assert all(result.match.keyframe_id > 10 for result in drive(dimmed(lap(3))))
    assert "appearance 'night': 10 keyframes" in terdnet("map", "info")[1]
    terdnet("map", "prune", "--appearance", "night")
    assert in_use() == list(range(1, 11))


def test_auto_records_no_view_of_an_open_event(mapped):
    far = Card(1.6, 3.5)
    drive(lap(1, [far]), "auto")
    seeing, beyond = drive([shot(2.6, 200, [far]), shot(6, 210, [far])], "auto")
    assert (seeing.status, beyond.status) == (Status.NO_KEYFRAME, Status.RECORDED)
    assert "event 1 is open" in seeing.detail


def test_what_auto_recorded_beside_the_route_does_not_hide_a_change_on_it():
    drive([shot(0, 0)], "auto")
    assert drive([shot(1.05, 100, [BOX])], "auto")[0].status is Status.RECORDED
    (result,) = drive([shot(0.48, 200, [BOX])], "auto")
    assert (result.match.keyframe_id, len(result.change.regions)) == (1, 1)


def test_a_failed_switch_leaves_the_patrol_as_it_was(mapped, tmp_path):
    with patrol() as route:
        with pytest.raises(MapError, match="no map in"):
            route.switch_to(Config(mode="detect", map_path=tmp_path / "absent"))
        assert route.process(shot(0, 1)).status is Status.COMPARED


def everything_in(store):
    frames = {own: asdict(store.load(own)) for own in store.keyframes()}
    zones = Zones(store)
    return store.poses(), store.keyframes(), frames, zones.boxes, zones.masks, store.history()


@pytest.mark.parametrize("fixture", sorted(ROOT.glob("test/fixtures/map_*")), ids=lambda p: p.name)
def test_a_stored_map_is_migrated_only_by_a_writer_and_keeps_all(tmp_path, fixture):
    folder = copytree(fixture, tmp_path / "map")
    with closing(KeyframeStore(folder)) as store:
        expected = everything_in(store)
    assert (folder / "map.sqlite3").read_bytes() == (fixture / "map.sqlite3").read_bytes()
    with closing(KeyframeStore(folder, write_in_frame="map")) as store:
        np.testing.assert_equal(everything_in(store), expected)
        assert (store.db.version, store.add(frame(50))) == (4, max(expected[1]) + 1)


def test_a_day_lap_keeps_to_what_auto_recorded_by_day():
    drive(lap(0), "auto")
    drive(dimmed(lap(1)), "map", appearance="night")
    assert all(result.match.keyframe_id <= 10 for result in drive(lap(2)))


@pytest.mark.parametrize("depth", [True, False])
def test_a_box_around_the_camera_hides_only_what_is_in_it_or_else_the_frame(terdnet, depth):
    drive(lap(0, depth=depth), "map")
    terdnet("map", "ignore", "--box", 0.64, 0, 1, 1, 1, 1)
    (result,) = drive(parked(1, [BOX], depth=depth)[:1])
    if depth:
        assert (len(result.change.regions), result.change.valid_fraction) == (1, 1)
    else:
        assert (result.status, result.reason) == (Status.UNUSABLE_IMAGE, Reason.IGNORED)


@pytest.mark.parametrize("is_read_only", [False, True])
def test_an_edit_leaves_the_run_its_coverage_evidence_and_events(mapped, monkeypatch, is_read_only):
    if is_read_only:
        monkeypatch.setattr("os.access", lambda *_: False)  # Root may write anywhere.
    frames, events = parked(1, [BOX])[:5] + parked(1.025, [BOX, OTHER]), []
    with patrol() as route:
        for one in frames:
            events += route.process(one).raised
            percent = route.monitor.coverage.percent
            with pytest.raises(TerdnetError), route.editing() as editor:
                editor.accept(99)
            with suppress(MapError), route.editing() as editor:
                editor.ignore(Box((50, 50, 0), (1, 1, 1)))
            assert route.monitor.coverage.percent == percent > 0
        assert [event.id for event in events] == list(route.tracker.tracks) == [1, 2]


def test_a_map_in_format_2_opens_whole(tmp_path, terdnet):
    folder = copytree(ROOT / "test" / "fixtures" / "map_format_2", tmp_path / "map")
    with closing(KeyframeStore(folder)) as store:
        zones = Zones(store)
        assert (store.poses()[0], store.keyframes()[3].session) == ([1, 3], (0, "night", False))
    assert zones.boxes[2].holds(np.array([1, 2, 3.4]))
    assert np.mean(zones.masks[1] > 0) == 0.25
    assert terdnet("map", "undo", "--map", folder) == (0, "Undid: prune 1 keyframes.\n")
