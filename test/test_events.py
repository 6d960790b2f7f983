import math
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from shutil import copy
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samples import ROOT, at, noise
from stage import (
    BOX,
    OTHER,
    PERIOD,
    PERSON,
    UPRIGHT,
    Card,
    drive,
    lap,
    parked,
    patrol,
    raised,
    shot,
)
from terdnet_ros.config import Config
from terdnet_ros.errors import MapError
from terdnet_ros.events.observation import cut_at_necks
from terdnet_ros.events.points import all_points
from terdnet_ros.events.store import EventStore
from terdnet_ros.frames import Kind, Located, Reason, State, Status
from terdnet_ros.mapping.database import pixels_from
from terdnet_ros.monitoring import MapConsistency

with_and_without_depth = pytest.mark.parametrize("depth", [True, False])


def stored(*states):
    with closing(EventStore(Config().events_file)) as store:
        return store.events(*states)


def walker(index):
    return [Card(1.8 - 0.3 * index, 3.0, 0.85, 0.45, PERSON.colour, height=1.7)]


@with_and_without_depth
@pytest.mark.parametrize("kind", [Kind.APPEARED, Kind.DISAPPEARED])
def test_one_object_is_one_event_with_its_kind_place_and_pictures(kind, depth):
    before, after = ([], [BOX]) if kind is Kind.APPEARED else ([BOX], [])
    drive(lap(0, before, depth=depth), "map")
    results = drive(lap(1, after, depth=depth))
    ((first,), (event,)) = raised(results), stored()
    assert (event.id, event.kind, event.confirmed) == (first.id, kind, first.confirmed)
    assert event.located is (Located.DEPTH if depth else Located.TRIANGULATED)
    assert math.dist(event.position, BOX.centre) < (0.05 if depth else 0.3)
    assert (event.size[0], event.size[2]) == pytest.approx((0.5, 0.5), abs=0.12)
    assert (event.first_seen, event.confirmed, event.last_seen) == (at(100), at(101.5), at(104.5))
    assert [result.in_view for result in results] == [()] * 3 + [(1,)] * 7
    is_red = [
        np.mean(pixels_from(crop)[..., 0] > 220) > 0.05 for crop in (event.before, event.after)
    ]
    assert is_red == [bool(before), bool(after)]


@pytest.mark.parametrize("mapped_with_depth", [True, False])
@pytest.mark.parametrize("appears", [True, False])
def test_depth_of_one_visit_only_places_what_that_visit_saw(mapped_with_depth, appears):
    drive(lap(0, [BOX] * (not appears), depth=mapped_with_depth), "map")
    (event,) = raised(drive(parked(1, [BOX] * appears, depth=not mapped_with_depth)))
    assert event.located is (Located.GUESSED if mapped_with_depth == appears else Located.DEPTH)


@with_and_without_depth
def test_a_thing_that_has_moved_is_one_event_and_only_its_new_place_is_an_obstacle(depth):
    drive(lap(0, [Card(0.3, side=0.4)], depth=depth), "map")
    with patrol() as route:
        assert len(raised(map(route.process, lap(1, [Card(1.0, side=0.4)], depth=depth)))) == 1
        (track,) = route.tracker.tracks.values()
    assert (track.event.kind, track.event.size[0]) == (Kind.CHANGED, pytest.approx(1.1, abs=0.15))
    assert track.obstacle[:, 0].mean() == pytest.approx(1.0, abs=0.1)


def test_a_region_is_cut_at_a_waist_and_not_otherwise():
    mask = np.zeros((40, 60), bool)
    mask[5:20, 5:20] = mask[10:14, 20:24] = mask[5:20, 24:39] = mask[25:35, 5:55] = True
    labels = cut_at_necks(mask)
    assert len({labels[12, 12], labels[12, 31], labels[30, 6]}) == 3
    assert (labels[30, 6], (labels > 0).tolist()) == (labels[30, 54], mask.tolist())


def test_the_events_of_a_deleted_map_do_not_keep_a_new_one_from_being_recorded():
    drive(lap(0), "map")
    drive(lap(1, [BOX])[:4])
    (Config().map_path / "map.sqlite3").unlink()
    assert {result.status for result in drive(lap(2, [BOX]), "auto")} == {Status.RECORDED}
    assert stored()[0].state is State.IGNORED


@settings(max_examples=8)
@given(st.floats(0.3, 1.1), st.floats(2, 3), st.floats(0.6, 1.4), st.booleans())
def test_an_object_is_found_wherever_it_stands(x, y, z, depth):
    card = Card(x, y, z)
    with TemporaryDirectory() as folder:
        drive(lap(0, depth=depth), "map", map_path=Path(folder))
        (event,) = raised(drive(lap(1, [card], depth=depth), map_path=Path(folder)))
    assert math.dist(event.position, card.centre) < (0.08 if depth else 0.5)


@with_and_without_depth
def test_two_objects_are_two_events(depth):
    drive(lap(0, depth=depth), "map")
    events = raised(drive(lap(1, [BOX, OTHER], depth=depth)))
    assert sorted(event.position[2] for event in events) == pytest.approx([0.7, 1.6], abs=0.1)


@with_and_without_depth
@pytest.mark.parametrize(
    ("mapped", "live"),
    [
        ([], lambda i: [BOX] * (i == 4)),
        ([], lambda i: [BOX] * (i % 3 == 0)),
        (walker, []),
        ([], walker),
    ],
    ids=["flicker", "repeated flicker", "passer-by then", "passer-by now"],
)
def test_what_does_not_stay_in_place_is_flagged_but_no_event(mapped, live, depth):
    drive(lap(0, mapped, depth=depth), "map")
    results = drive(lap(1, live, depth=depth))
    assert any(result.change.regions for result in results)
    assert raised(results) == []
    assert stored() == []


def test_someone_who_walks_towards_a_camera_without_depth_is_no_event():
    def forwards(number, cards):
        for i in range(8):
            # The stage has no forward motion, so the wall stays as far as a horizon.
            pose = UPRIGHT + np.outer([0, 0.2 * i, 0, 0], [0, 0, 0, 1])
            yield replace(shot(0, 100 * number + PERIOD * i, cards(i), depth=False), pose=pose)

    drive(forwards(0, lambda i: []), "map")
    results = drive(forwards(1, lambda i: [Card(0.6, 6 - 0.55 * i, 1, 0.6, PERSON.colour)]))
    assert all(result.change.regions for result in results)
    assert raised(results) == []


@with_and_without_depth
def test_a_parked_robot_raises_a_new_object_but_no_passer_by_of_its_keyframe(depth):
    # From the other keyframe, the passer-by has gone.
    drive([shot(0, 0, depth=depth), shot(0.64, 2, [OTHER], depth=depth)], "map")
    results = drive(parked(1, [BOX], depth=depth))
    assert {len(result.change.regions) for result in results} == {2}
    (event,) = raised(results)
    assert (event.kind, event.located) == (
        Kind.APPEARED,
        Located.DEPTH if depth else Located.GUESSED,
    )


def test_a_guessed_event_gets_its_place_when_the_robot_moves_on():
    drive(lap(0, depth=False), "map")
    frames = parked(0.95, [BOX], x=0, depth=False) + lap(1, [BOX], depth=False)
    ((first,), (event,)) = raised(drive(frames)), stored()
    assert (first.located, event.located) == (Located.GUESSED, Located.TRIANGULATED)
    assert math.dist(event.position, BOX.centre) < 0.3


@pytest.mark.parametrize("doubt", [{"pose_sigma": 0.8}, {"heading_sigma": 45}])
def test_an_unsure_pose_gives_masks_but_neither_events_nor_keyframes(doubt):
    drive(lap(0), "map")
    results = drive([*lap(1, [BOX], **doubt), shot(9, 200, **doubt)], "auto")
    assert all(result.change.regions for result in results[:-1])
    assert (raised(results), results[-1].status) == ([], Status.NO_POSE)
    assert {result.reason for result in results} == {Reason.UNSURE_POSE}
    assert all("unsure" in result.problem for result in results)


def test_one_frame_that_fits_by_chance_does_not_lift_the_doubt_on_a_map():
    consistency, doubted = MapConsistency(), []
    for number, (keyframe, fits) in enumerate([(1, 0), (2, 0), (3, 0), (4, 1), (5, 0), (5, 1)]):
        consistency.add(keyframe, number * 10**9, fits=bool(fits))
        doubted.append(bool(consistency.fault))
    assert doubted[2:] == [True, True, True, False]


def test_a_map_of_another_site_raises_nothing_and_says_why():
    drive([replace(frame, image=noise(i, (320, 240))) for i, frame in enumerate(lap(0))], "map")
    results = drive(lap(1))
    assert raised(results) == []
    assert "does not fit its keyframe" in results[0].problem
    assert "another site" in results[-1].problem
    assert (results[0].reason, results[-1].reason) == (Reason.NOT_REGISTERED, Reason.MAP_MISMATCH)


def faintly_alike(frames):
    """Enough of the wall is left to align with, but too little for a keyframe to fit."""
    return [
        replace(f, image=f.image // 3 + shot(f.pose[0, 3] + 9, 0).image // 3 * 2) for f in frames
    ]


def test_a_map_that_looks_alike_raises_nothing_before_enough_keyframes_are_seen():
    drive(faintly_alike(lap(0)), "map")
    slow_start = [shot(0.16 * (i // 2), 100 + PERIOD * i, [BOX]) for i in range(12)]
    results = drive(slow_start)
    assert all(result.change.regions for result in results)
    assert (raised(results), "another site" in results[2].problem) == ([], True)


def test_a_robot_that_parks_before_any_keyframe_has_fitted_still_raises_its_event():
    drive(faintly_alike(lap(0)), "map")
    assert len(raised(drive(lap(1, [BOX])[:2] + parked(1.01, [BOX], x=0.16)))) == 1


@with_and_without_depth
def test_an_event_is_announced_once_and_clears_when_the_scene_is_restored(depth):
    drive(lap(0, depth=depth), "map")
    assert len(raised(drive(lap(1, [BOX], depth=depth) + lap(2, [BOX], depth=depth)))) == 1
    after_restart = drive(lap(3, [BOX], depth=depth))
    assert (raised(after_restart), after_restart[0].in_view) == ([], (1,))
    (cleared,) = (event for result in drive(lap(4, depth=depth)) for event in result.cleared)
    assert (cleared.id, cleared.state, cleared.cleared) == (1, State.CLEARED, at(401.5))
    assert [event.id for event in raised(drive(lap(5, [BOX], depth=depth)))] == [2]
    assert [event.state for event in stored()] == [State.CLEARED, State.OPEN]


def test_an_event_that_is_hidden_or_missed_for_a_moment_stays_open():
    drive(lap(0), "map")
    drive(lap(1, [BOX]))
    screen = Card(0.7, 1.5, 0.8, 1.0, (130, 130, 130))
    drive(lap(2, [BOX, screen]) + lap(3, lambda i: [BOX] * (i % 3 == 0)))
    assert stored()[0].state is State.OPEN


def test_a_looping_bag_and_repeated_stamps_confirm_nothing_by_themselves():
    drive(lap(0), "map")
    assert (
        raised(drive([shot(0.64, seconds, [BOX]) for seconds in (10, 11, 1, 2, 2, 2, 0, 0)])) == []
    )


def test_a_fast_camera_needs_the_same_time():
    drive(lap(0), "map")
    (event,) = raised(drive([shot(0.64, 100 + i / 20, [BOX]) for i in range(36)]))
    assert event.confirmed == at(101.5)


def test_a_damaged_event_store_is_named():
    drive(lap(0), "map")
    Config().events_file.write_text("not a database, though it is long enough to be taken for one")
    with pytest.raises(MapError, match=r"events\.sqlite3"):
        patrol()
    assert drive(lap(1)[:1], "auto", events_path=Config().map_path / "other")[0].change


def test_a_map_that_may_not_be_written_still_raises_events(monkeypatch, caplog):
    drive(lap(0), "map")
    monkeypatch.setattr("os.access", lambda *_: False)  # Root may write anywhere.
    assert len(raised(drive(lap(1, [BOX])))) == 1
    assert ("events are not kept" in caplog.text, Config().events_file.exists()) == (True, False)


@pytest.mark.parametrize("version", [1, 2])
def test_an_event_store_of_each_format_opens_whole(tmp_path, version):
    path = copy(ROOT / "test" / "fixtures" / f"events_format_{version}.sqlite3", tmp_path)
    with closing(EventStore(Path(path))) as store:
        (track,), snapshots = store.tracks(), store.snapshots(1)
        assert [(len(event.uid), event.id) for event in store.changed_since(0)] == [(36, 1)]
        assert len(all_points(store)) == version - 1
    assert (track.event.kind, track.event.state) == (Kind.APPEARED, State.OPEN)
    assert math.dist(track.event.position, BOX.centre) < 0.05
    assert np.abs(track.points - BOX.centre).max() < 0.3
    assert snapshots[0].mask.shape == snapshots[0].frame.depth.shape == (240, 320)
