"""Poses against images, on the demo's rendered route."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from samples import ROOT
from stage import drive, patrol, write_bag
from terdnet_ros.evaluation.laps import read_route
from terdnet_ros.frames import Camera, Notice, Reason, Status
from terdnet_ros.geometry.poses import offset
from terdnet_ros.inputs.writing import MOUNT
from terdnet_ros.pose_check import PoseCheck
from terdnet_ros.simulation.route import pose_error


@cache
def route():
    return read_route(ROOT / "demo" / "two_laps")[:20]


def checked(frames):
    check = PoseCheck()
    for frame in frames:
        check.add(frame)
    return check


def with_poses(change):
    return [replace(frame, pose=change(frame.pose)) for frame in route()]


def test_poses_that_are_only_noisy_pass():
    rng = np.random.default_rng(0)
    check = checked(with_poses(lambda pose: pose @ pose_error(rng, 0.1, 3)))
    assert (check.steps, check.fault, check.notices) == (19, None, {})


def test_a_frame_that_is_not_optical_is_corrected_in_the_keyframes_before_it_too(caplog):
    to_body = np.eye(4)
    to_body[:3, :3] = MOUNT[:3, :3].T
    results = drive(with_poses(lambda pose: pose @ to_body)[:8], "map")
    assert (list(results[-1].notices), caplog.text.count("optical frame has z")) == (
        [Notice.NOT_OPTICAL],
        1,
    )
    with patrol() as mapped:
        np.testing.assert_allclose(
            list(mapped.map.poses.values()), [f.pose for f in route()[:8]], atol=1e-9
        )


def test_a_constant_offset_of_the_stamps_is_found_at_the_turns():
    frames = [
        replace(frame, pose=later.pose) for frame, later in zip(route(), route()[1:], strict=False)
    ]
    check = checked(frames)
    assert "s late" in check.notices[Notice.STAMP_OFFSET]
    assert offset(check.corrected(frames[-1].stamp, frames[-1].pose), route()[-2].pose)[0] < 0.08


def test_poses_that_no_correction_explains_are_named_and_not_recorded(terdnet, tmp_path):
    status, printed = terdnet(
        "map", "build", write_bag(tmp_path / "bag", with_poses(np.linalg.inv)[:10])
    )
    assert (status, "they are inverted" in printed, "has 0 keyframes" in printed) == (
        1,
        True,
        True,
    ), printed


def test_a_frozen_picture_inspects_nothing():
    drive(route()[:8], "map")
    with patrol() as mapped:
        results = [mapped.process(replace(frame, image=route()[0].image)) for frame in route()[:8]]
        assert max(mapped.monitor.coverage.checked) <= 4
    assert {result.reason for result in results[2:]} == {Reason.FROZEN_IMAGE}


def test_one_jump_of_a_parked_robots_pose_is_no_frozen_picture():
    frames = [
        replace(frame, image=route()[0].image, pose=route()[5 * (i > 2)].pose)
        for i, frame in enumerate(route()[:8])
    ]
    assert checked(frames).fault is None


@pytest.mark.parametrize(
    ("centre", "size"),
    [((160, 120), (320, 240)), ((300, 250), (640, 480)), ((150, 240), (640, 480))],
)
def test_a_calibration_of_another_size_is_rescaled_and_named(centre, size):
    camera = Camera(640, 480, np.array([[277.0, 0, centre[0]], [0, 277, centre[1]], [0, 0, 1]]))
    (result,) = drive([replace(route()[0], camera=camera)], "map")
    assert (result.status, camera.calibrated_size) == (Status.RECORDED, size)
    assert (Notice.CALIBRATION_SIZE in result.notices) == (size != (640, 480))
