import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samples import at, pose, poses, sample
from terdnet_ros.errors import NoPoseError, PoseNotYetError
from terdnet_ros.geometry.poses import offsets
from terdnet_ros.inputs.tf import Sample, Trajectory, TransformTree
from terdnet_ros.mapping.keyframe_map import PoseIndex


def trajectory(*samples):
    path = Trajectory("the pose", max_gap=1.0)
    for seconds, matrix in samples:
        path.add(sample(seconds, matrix))
    return path


@given(st.floats(0, 1))
def test_position_and_angle_are_interpolated_at_the_stamp(share):
    path = trajectory((10, pose(0, 170)), (10.5, pose(0.4, -170)))
    found = path.at(at(10 + share / 2), final=True)
    np.testing.assert_allclose(found, pose(0.4 * share, 170 + 20 * share), atol=1e-6)


@given(st.permutations(range(5)))
def test_the_order_of_arrival_does_not_matter(order):
    path = trajectory(*((10 + step / 10, pose(step**2 / 100)) for step in order))
    assert path.at(at(10.25), final=True)[0, 3] == pytest.approx(0.065)


def test_a_pose_that_may_still_come_is_waited_for_and_an_old_one_is_refused():
    path = trajectory((10, pose(1)))
    with pytest.raises(PoseNotYetError):
        path.at(at(10.02), final=False)
    assert path.at(at(10.02), final=True)[0, 3] == 1
    with pytest.raises(NoPoseError, match=r"2\.00 s older"):
        path.at(at(12), final=True)


def test_no_interpolation_across_a_gap():
    with pytest.raises(NoPoseError, match="gap of 5"):
        trajectory((10, pose()), (15, pose())).at(at(12), final=True)


def test_no_interpolation_across_a_relocalisation_but_speed_is_fine():
    with pytest.raises(NoPoseError, match="jumped by 2"):
        trajectory((1, pose()), (1.1, pose()), (1.2, pose(2))).at(at(1.15), final=True)
    fast = trajectory((1, pose()), (1.1, pose(2)), (1.2, pose(4)))
    assert fast.at(at(1.15), final=True)[0, 3] == pytest.approx(3)


def test_a_looped_bag_forgets_the_last_pass():
    path = trajectory((10, pose(5)), (11, pose(5)), (1, pose(0)), (1, pose(1)))
    assert path.at(at(1), final=True)[0, 3] == 1
    with pytest.raises(NoPoseError):
        path.at(at(10), final=True)


@pytest.mark.parametrize("quaternion", [(0, 0, 0, 0), (np.nan, 0, 0, 1), (0, 0, 0, np.inf)])
def test_a_meaningless_quaternion_is_no_pose(quaternion):
    with pytest.raises(NoPoseError):
        Sample(0, (0, 0, 0), quaternion).matrix()


def test_an_unnormalised_quaternion_is_normalised():
    np.testing.assert_allclose(Sample(0, (0, 0, 0), (0, 3, 0, 3)).matrix(), pose(0, 90), atol=1e-9)


@given(poses, poses, poses)
def test_tf_is_followed_up_and_down_the_tree(base, camera, dock):
    tree = TransformTree(1.0)
    tree.add("map", "base", sample(5, base), static=False)
    tree.add("base", "camera", sample(0, camera), static=True)
    tree.add("map", "dock", sample(0, dock), static=True)
    found = tree.lookup("dock", "camera", at(5), final=True)
    np.testing.assert_allclose(dock @ found, base @ camera, atol=1e-9)


def test_a_missing_link_is_named_even_when_the_tree_loops():
    tree = TransformTree(1.0)
    tree.add("a", "b", sample(0, pose()), static=True)
    tree.add("b", "a", sample(0, pose()), static=True)
    with pytest.raises(NoPoseError, match="does not link 'b' to 'map'"):
        tree.lookup("map", "b", 0, final=True)


@given(st.lists(poses, max_size=30), poses, st.floats(0.1, 5), st.floats(1, 180))
def test_the_index_finds_what_a_full_search_finds(keyframes, query, metres, degrees):
    keyframes, half = np.reshape(keyframes, (-1, 4, 4)), len(keyframes) // 2
    index = PoseIndex(range(half), keyframes[:half], 0.25, 10)
    for number in range(half, len(keyframes)):
        index.add(number, keyframes[number])
    distances, angles = offsets(keyframes, query)
    expected = np.flatnonzero((distances <= metres) & (angles <= degrees))
    assert sorted(m.keyframe_id for m in index.near(query, metres, degrees)) == list(expected)


def test_a_growing_index_gives_the_nearest_first():
    index = PoseIndex([], np.empty((0, 4, 4)), 0.25, 10)
    for number in range(600):
        index.add(number, pose(number / 4))
        assert index.near(pose(number / 8 + 0.01), 0.75, 25)[0].keyframe_id == (number + 1) // 2


def test_the_same_spot_facing_the_other_way_is_no_match():
    assert not PoseIndex([1], pose()[None], 0.25, 10).near(pose(0, 180), 0.75, 25)
