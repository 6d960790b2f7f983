"""TF as localisers and miswired robots send it."""

from itertools import chain

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from samples import at, sample
from terdnet_ros.errors import NoPoseError
from terdnet_ros.geometry.poses import pose_matrix
from terdnet_ros.inputs.tf import TransformTree


def planar(x=0.0, y=0.0, yaw=0.0):
    return pose_matrix(np.array([x, y, 0.0]), Rotation.from_euler("z", yaw, degrees=True))


def publisher(parent, child, rate, where, ahead=0.0, phase=0.0):
    """Ten seconds of (time of sending, parent, child, sample). `where` may depend on the time."""
    times = np.arange(100 + phase, 110, 1 / rate)
    poses = (where(t - 100) if callable(where) else where for t in times)
    return [(t, parent, child, sample(t + ahead, p)) for t, p in zip(times, poses, strict=True)]


def odometry(x=0.0, speed=0.5, **options):
    return publisher("odom", "base", 20, lambda t: planar(x + speed * t), **options)


def outcomes(*publishers, tree=None):
    """By seconds, for images at 10 Hz that wait 0.6 s: the pose, or why there is none."""
    tree, found = tree or TransformTree(1.0), {}
    pending = sorted(chain(*publishers), key=lambda message: -message[0])
    for seconds in np.arange(4.03, 9, 0.1):
        while pending and pending[-1][0] < 100.6 + seconds:
            tree.add(*pending.pop()[1:], static=False)
        try:
            found[seconds] = tree.lookup("map", "base", at(100 + seconds), final=True)
        except NoPoseError as error:
            found[seconds] = str(error)
    return found


def reasons(found):
    return [outcome for outcome in found.values() if isinstance(outcome, str)]


@pytest.mark.parametrize("degrees", [1, 20])
def test_a_heading_correction_far_from_odoms_origin_is_no_jump(degrees):
    about_the_robot = planar(60) @ planar(yaw=degrees) @ planar(-60)
    amcl = publisher("map", "odom", 2, lambda t: about_the_robot if t > 6 else np.eye(4))
    found = outcomes(amcl, odometry(60, speed=0))
    assert not reasons(found)
    np.testing.assert_allclose([p[:3, 3] for p in found.values()], [[60, 0, 0]] * 50, atol=1e-6)


@pytest.mark.parametrize(("after", "x"), [(planar(yaw=2), 60), (planar(2), 0), (planar(yaw=90), 0)])
def test_what_throws_the_camera_is_one_jump(after, x):
    amcl = publisher("map", "odom", 10, lambda t: after if t > 6 else np.eye(4))
    (reason,) = reasons(outcomes(amcl, odometry(x, speed=0)))
    assert "jumped" in reason


@pytest.mark.parametrize("ahead", [0, 0.1, 1])
@pytest.mark.parametrize("rate", [0.98, 0.5])
def test_a_slow_localiser_gives_every_image_a_pose(rate, ahead):
    amcl = publisher("map", "odom", rate, lambda t: planar(0, 0.02 * (t + ahead)), ahead)
    found = outcomes(amcl, odometry())
    assert not reasons(found)
    errors = [np.linalg.norm(p[:2, 3] - [0.5 * t, 0.02 * t]) for t, p in found.items()]
    assert min(errors) < 1e-6 and max(errors) < 0.03


def test_a_localiser_that_has_died_and_slow_odometry_are_not_trusted():
    assert "older" in outcomes(publisher("map", "odom", 1, planar())[:5], odometry()).popitem()[1]
    slow = publisher("map", "base", 0.5, lambda t: planar(0.1 * t))
    assert len(reasons(outcomes(slow))) > 40


AMCL = planar(0.3, -0.25, 8)


@pytest.mark.parametrize(
    "rivals",
    [
        [publisher("map", "odom", 10, np.eye(4), phase=0.05)],
        [publisher("map", "odom", 10, np.eye(4))],
        [publisher("map", "odom", 1, np.eye(4), phase=0.03)],
        [publisher("map", "odom", 50, planar(3), ahead=-0.9)],
        [publisher("map", "odom", 10, AMCL, ahead=-2, phase=0.05)],
        [publisher("map", "odom", 10, np.eye(4), ahead=-100, phase=0.05)],
        [odometry(0.4, speed=0.52, phase=0.01)],
        [publisher("map", "base", 5, np.eye(4))],
    ],
    ids=["between", "same stamps", "slow", "fast", "late", "other clock", "odometry", "parent"],
)
def test_two_publishers_are_named_and_give_no_pose(rivals):
    found = reasons(outcomes(publisher("map", "odom", 10, AMCL), odometry(), *rivals))
    assert len(found) == 50
    assert all("two publishers" in reason for reason in found)


def test_poses_return_once_the_rival_has_stopped():
    rival = publisher("map", "odom", 10, np.eye(4), phase=0.05)[:30]
    found = list(outcomes(publisher("map", "odom", 10, AMCL), odometry(), rival).values())
    assert (type(found[0]), type(found[-1])) == (str, np.ndarray)


@pytest.mark.parametrize("rate", [2, 10, 50])
@pytest.mark.parametrize("seed", range(3))
def test_noise_speed_and_swinging_are_no_rivals(rate, seed):
    rng = np.random.default_rng(seed)
    for where in (
        lambda t: planar(*rng.normal((0.5 * t, 0, 0), (0.1, 0.1, 3))),
        lambda t: planar(25 * (t + rng.uniform(0, 0.005))),
        lambda t: planar(0.3 * np.sin(2 * t), 0, 40 * np.sin(2 * t)),
    ):
        assert not reasons(outcomes(publisher("map", "base", rate, where)))


def test_publishers_that_agree_are_harmless():
    twins = (publisher("map", "odom", 10, AMCL, phase=phase) for phase in (0, 0.05))
    assert not reasons(outcomes(*twins, odometry()))


@pytest.mark.parametrize(
    ("links", "named"),
    [
        ([("map", "odom", 0)], "of which one is static"),
        ([("footprint", "base", 0)], "two parents, 'footprint' and 'odom'"),
        ([("base", "camera", 0), ("base", "camera", 1)], "two static values"),
        ([("odom", "map", 0)], "a loop through ['map', 'odom']"),
        ([("base", "camera", 0), ("base", "camera", 0.001), ("a", "b", 0), ("c", "b", 0)], ""),
    ],
)
def test_a_contradiction_that_may_be_meant_is_named_and_costs_no_pose(links, named):
    tree = TransformTree(1.0)
    for parent, child, x in [("base", "camera", 0), *links]:
        tree.add(parent, child, sample(0, planar(x)), static=True)
    assert not reasons(outcomes(publisher("map", "odom", 10, AMCL), odometry(), tree=tree))
    assert [named in text for text in tree.contradictions("camera", "map")] == [True] * bool(named)
