"""Poses that drift, map frames that move, and places that are found by their looks."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from stage import (
    BOX,
    OTHER,
    Card,
    cleared,
    drive,
    lap,
    moved,
    patrol,
    raised,
    shot,
    stored,
    write_bag,
)
from terdnet_ros.errors import InputError
from terdnet_ros.frames import Notice, Reason, State, Status
from terdnet_ros.geometry.poses import fit_transform, offset, pose_matrix
from terdnet_ros.mapping.zones import Box

with_and_without_depth = pytest.mark.parametrize("depth", [True, False])
FAR = (40, -25, 130)


@with_and_without_depth
def test_events_are_placed_by_the_images_when_the_poses_have_drifted(depth):
    drive(lap(0, depth=depth), "map")
    drive(moved(lap(1, [BOX], depth=depth), 0.35, -0.3, 5))
    (event,) = stored()
    assert math.dist(event.position, BOX.centre) < 0.3
    again = drive(moved(lap(2, [BOX], depth=depth), -0.4, 0.2, -6))
    assert (raised(again), cleared(again), again[-1].in_view) == ([], [], (1,))


@with_and_without_depth
def test_a_moved_map_frame_is_named_and_nothing_is_recorded_in_it(depth):
    drive(lap(0, depth=depth), "map")
    beyond = [shot(6 + i / 4, 105 + i / 2, depth=depth) for i in range(3)]
    results = drive(moved([*lap(1, [BOX], depth=depth), *beyond], *FAR), "auto")
    assert Status.RECORDED not in {result.status for result in results}
    assert (results[0].reason, results[-1].reason) == (Reason.NOT_REGISTERED, Reason.MAP_MOVED)
    assert "realign" in results[-1].notices[Notice.MAP_MOVED]
    (event,) = raised(results)
    assert math.dist(event.position, BOX.centre) < 0.3


def test_what_was_recorded_before_the_move_was_noticed_is_taken_back():
    drive(lap(0), "map")
    approach = [shot(-5 + i, 97 + i / 2) for i in range(5)]
    results = drive(moved([*approach, *lap(1)], *FAR), "auto")
    assert results[0].status is Status.RECORDED
    with patrol() as route:
        assert list(route.map.poses) == list(range(1, 11))
        assert "map moved" in route.map.store.history()[-1].summary


def test_a_new_aisle_is_recorded_though_it_looks_like_a_known_one():
    drive(lap(0), "map")
    there = [replace(f, stamp=f.stamp + 5 * 10**9) for f in lap(1)]
    aisle = [
        replace(f, pose=moved([f], 1.44, 0.3 * i)[0].pose @ np.eye(4), camera=None)
        for i, f in enumerate(there)
    ]
    results = drive([*lap(1), *aisle], "auto")
    assert (results[-1].status, results[-1].notices) == (Status.RECORDED, {})


@with_and_without_depth
def test_realigning_moves_keyframes_zones_and_events_and_undo_takes_it_back(
    terdnet, tmp_path, colour_engine, depth
):
    drive(lap(0, depth=depth), "map")
    drive(lap(1, [BOX], depth=depth))
    terdnet("map", "ignore", "--box", *OTHER.centre, 0.9, 0.3, 0.6)
    (before,), later = stored(), moved(lap(2, [BOX, OTHER], depth=depth), *FAR)
    status, printed = terdnet("map", "realign", write_bag(tmp_path / "lap", later))
    assert (status, "130." in printed or "129." in printed) == (0, True), printed
    with patrol() as route:
        for pose, frame in zip(route.map.poses.values(), later, strict=True):
            assert np.less(offset(pose, frame.pose), (0.1, 2)).all()
        results = [route.process(frame) for frame in later]
    assert (raised(results), results[-1].in_view, results[-1].notices) == ([], (1,), {})
    assert stored()[0].revision > before.revision
    assert terdnet("map", "undo")[0] == 0
    assert math.dist(stored()[0].position, before.position) < 0.1
    assert [f.pose.tolist() for f in lap(0)] == [p.tolist() for p in _poses()]


def _poses():
    with patrol() as route:
        return list(route.map.poses.values())


def test_a_lap_of_another_place_realigns_nothing():
    drive(lap(0), "map")
    with patrol() as route:
        for i in range(5):
            route.process(shot(9 + i / 4, 100 + i))
        with pytest.raises(InputError, match="too few"):
            route.realign()


def test_another_floor_in_mid_run_raises_and_clears_nothing():
    drive(lap(0), "map")
    drive(lap(1, [BOX]))
    other = lap(2.05, [OTHER])
    for frame in other:
        wall = frame.depth > 3
        frame.image[wall] = (frame.image // 3 + shot(frame.pose[0, 3] + 9, 0).image // 3 * 2)[wall]
    results = drive([*lap(2, [BOX]), *other])
    assert (raised(results), stored()[0].state) == ([], State.OPEN)
    assert results[-1].reason is Reason.MAP_MISMATCH


def test_descriptors_are_kept_and_never_serve_another_map(empty_cache):
    def likest(x):
        with patrol() as route:
            return route.places.search(shot(x, 0).image, 1)[0], route.map.store.path

    drive(lap(0), "map")
    (first, path), (again, _) = likest(0.8), likest(0.8)
    assert (first, again, len(list(empty_cache.glob("places/*")))) == (6, 6, 1)
    path.unlink()
    drive([shot(1.44 - 0.16 * i, i) for i in range(10)], "map")
    assert likest(0.8)[0] == 5


angles = st.tuples(*[st.floats(-3, 3)] * 3)
places = st.tuples(*[st.floats(-1000, 1000)] * 3)


@given(angles, places)
def test_a_move_is_fitted_from_a_straight_drive_with_wrong_poses_among_it(turn, step):
    move, poses = (
        pose_matrix(np.array(step), Rotation.from_rotvec(turn)),
        np.tile(np.eye(4), (9, 1, 1)),
    )
    poses[:, 0, 3] = np.arange(9)
    targets = move @ poses
    targets[[2, 7], 1, 3] += 5
    np.testing.assert_allclose(fit_transform(poses, targets)[0], move, atol=1e-6)


@given(angles, places)
def test_a_box_that_is_moved_holds_the_same_points(turn, step):
    move, box = (
        pose_matrix(np.array(step), Rotation.from_rotvec(turn)),
        Box(Card().centre, (3, 0.2, 1)),
    )
    points = np.random.default_rng(0).normal(box.centre, 0.5, (200, 3))
    assert (box.moved(move).holds(points @ move[:3, :3].T + step) == box.holds(points)).all()
