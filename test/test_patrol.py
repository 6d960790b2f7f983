import sqlite3
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest

from samples import CAMERA, f1, frame, noise, pose, room, with_carton
from stage import BOX, LENS, SIZE, drive, shot
from terdnet_ros.config import Config
from terdnet_ros.editing import open_editor
from terdnet_ros.errors import MapError
from terdnet_ros.frames import Camera, Status
from terdnet_ros.geometry.view import View
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.mapping.retrieval import Retriever
from terdnet_ros.patrol import Patrol


def record(*frames, **settings):
    with Patrol(Config(mode="map", **settings)) as patrol:
        return [patrol.process(one) for one in frames]


def test_keyframes_are_added_by_distance_and_by_angle():
    results = record(frame(0), frame(0.1), frame(0.2), frame(0.2, 4), frame(0.2, 6), frame(0.05))
    assert [result.match.keyframe_id for result in results] == [1, 1, 2, 2, 3, 1]
    assert {result.status for result in results} == {Status.RECORDED}


def test_a_black_frame_is_never_a_keyframe():
    black, good = record(frame(image=noise() * 0), frame())
    assert (black.status, good.match.keyframe_id) == (Status.UNUSABLE_IMAGE, 1)


def test_a_place_is_known_only_after_the_camera_has_left_it():
    results = drive([shot(x, seconds) for seconds, x in enumerate((0, 0.8, 0, 2.6, 0.1))], "auto")
    assert [result.status for result in results] == [*[Status.RECORDED] * 4, Status.COMPARED]


def test_a_camera_that_was_not_heard_of_for_a_while_is_on_a_new_visit():
    results = drive([shot(0, 0), shot(0, 1), shot(0, 60, [BOX])], "auto")
    assert [bool(result.change) for result in results] == [False, False, True]


def test_auto_records_a_view_of_which_a_keyframe_in_reach_shows_little():
    drive([shot(0, 0)], "auto")
    aside = shot(0.9, 100)
    turned = replace(aside, pose=aside.pose @ pose(0, 28), image=shot(3, 0).image)
    assert drive([aside], "auto")[0].status is Status.COMPARED
    assert drive([turned], "auto")[0].status is Status.RECORDED


def test_a_zoomed_view_from_a_known_pose_is_a_view_of_its_own():
    wide, zoom = (
        shot(0, 0, depth=False),
        np.array([[2, 0, -159.5], [0, 2, -119.5], [0, 0, 1]]),
    )
    close = replace(
        wide, image=cv2.warpAffine(wide.image, zoom[:2], SIZE), camera=Camera(*SIZE, zoom @ LENS.K)
    )
    drive([wide], "map")
    assert "field of view" in drive([close])[0].detail
    drive([close], "map")
    with open_editor(Config()) as editor:
        editor.prune([], None, None)
    assert [result.match.keyframe_id for result in drive([close, wide])] == [2, 1]


def test_auto_compares_a_known_place_and_keeps_its_keyframe(detector):
    record(frame(image=room()))
    furnished, truth = with_carton(room())
    with Patrol(Config(), detector) as patrol:
        for _ in range(2):
            result = patrol.process(frame(0.1, image=furnished, seconds=9))
            assert (result.status, result.stamp) == (Status.COMPARED, 9e9)
            assert f1(result.change.mask, truth) > 80
        assert patrol.process(frame(5)).status is Status.RECORDED
        assert len(patrol.map) == 2


def test_detect_says_why_it_could_not_look_and_leaves_the_map_alone(detector):
    record(frame(image=room()))
    with Patrol(Config(mode="detect"), detector) as patrol:
        before = patrol.map.store.path.read_bytes()
        results = [patrol.process(frame(x, image=noise(size=(640, 480)))) for x in (5, 0.5)]
        assert patrol.map.store.path.read_bytes() == before
    assert [result.status for result in results] == [Status.NO_KEYFRAME, Status.NOT_ALIGNED]
    assert [result.change for result in results] == [None, None]


def test_a_keyframe_is_encoded_once(detector, monkeypatch):
    record(frame(image=room()))
    encoded, encode = [], detector.engine.encode
    with Patrol(Config(mode="detect", feature_cache=0), detector) as patrol:
        monkeypatch.setattr(
            detector.engine, "encode", lambda i, **_: encoded.append(i) or encode(i)
        )
        results = [patrol.process(frame(image=np.roll(room(), x, 1))) for x in (0, 9)]
    assert [result.status for result in results] == [Status.COMPARED] * 2
    assert len(encoded) == 1 + len(results)


def test_a_map_in_another_frame_is_refused():
    record(frame(), map_frame="world")
    with pytest.raises(MapError, match="recorded in the frame 'world'"):
        record(frame())


def test_a_map_in_odom_is_not_extended_by_a_later_run(caplog):
    record(frame(), map_frame="robot/odom")
    with pytest.raises(MapError, match="one run only"):
        record(frame(), map_frame="robot/odom")
    with closing(KeyframeMap(Config(mode="detect", map_frame="robot/odom"))):
        assert "same spot" in caplog.text


@pytest.mark.parametrize("reopened", [False, True])
@pytest.mark.parametrize(("period", "found"), [(0.2, [1, 2]), (6, [])], ids=["drive", "stops"])
def test_the_keyframes_of_a_fast_drive_reach_each_other_but_stops_do_not(period, found, reopened):
    with Patrol(Config(mode="map")) as patrol:
        for index, x in enumerate((0, 2.4, 4.8, 20, 40)):
            patrol.process(replace(frame(x, seconds=period * index), image=noise(index)))
        if reopened:
            patrol.map.reload()
        assert [match.keyframe_id for match in patrol.map.in_reach(pose(1.1), None, 1)] == found
        assert patrol.map.in_reach(pose(21.1), None, 1) == []


def looking(yaw, reported=None):
    """The room, as a camera sees it that has turned on the spot."""
    K = CAMERA.K
    turn = K @ pose(0, -yaw)[:3, :3] @ np.linalg.inv(K)
    image = cv2.warpPerspective(room(), turn, (640, 480))
    return replace(frame(0, yaw if reported is None else reported, image), camera=CAMERA)


def chosen_for(live):
    with closing(KeyframeMap(Config(mode="detect"))) as keyframes:
        retriever = Retriever(keyframes, Config())
        return retriever.rank(View.from_frame(live), retriever.find(live))[0].keyframe_id


@pytest.mark.parametrize("error", [-15, 0, 15])
def test_appearance_finds_the_right_keyframe_under_a_wrong_pose(error):
    record(*(looking(yaw) for yaw in (-16, -8, 0, 8, 16)))
    assert chosen_for(looking(0, reported=error)) == 3


def test_a_damaged_keyframe_is_passed_over():
    record(looking(0), looking(8))
    with closing(sqlite3.connect(Config().map_path / "map.sqlite3")) as database, database:
        database.execute("UPDATE pixels SET image = x'00' WHERE id = 1")
    assert chosen_for(looking(0)) == 2


def test_a_mostly_changed_scene_at_a_trusted_pose_is_change(detector):
    record(looking(0), looking(8))
    blocked, truth = with_carton(room(), 80, 0, 480)
    with Patrol(Config(mode="detect"), detector) as patrol:
        result = patrol.process(replace(looking(0), image=blocked))
    assert result.status is Status.COMPARED
    assert f1(result.change.mask, truth) > 50
