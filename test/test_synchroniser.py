from dataclasses import replace

import numpy as np
import pytest

from samples import CAMERA, at, noise, pose, pose_message, raw_image
from terdnet_ros.config import InputConfig
from terdnet_ros.frames import Status
from terdnet_ros.inputs.synchroniser import Synchroniser
from terdnet_ros.inputs.writing import CAMERA_FRAME, MOUNT, camera_info, header, transform


def mounted(**settings):
    synchroniser = Synchroniser(InputConfig(**settings))
    synchroniser.add_transforms(transform(0, "/base_link", f"/{CAMERA_FRAME}", MOUNT), static=True)
    return synchroniser


def located():
    synchroniser = mounted()
    synchroniser.add_transforms(transform(0, "map", "base_link", pose()), static=True)
    return synchroniser


@pytest.mark.parametrize("kind", ["Odometry", "PoseStamped", "PoseWithCovarianceStamped"])
def test_a_pose_topic_goes_through_tf_at_both_ends(kind):
    synchroniser = mounted(pose_topic="/pose")
    synchroniser.add_transforms(transform(0, "map", "odom", pose(10, 90)), static=True)
    for seconds, x in ((0.75, 0), (1.25, 0.2)):
        synchroniser.add_pose(pose_message(kind, seconds, pose(x), parent="odom"))
    frame = synchroniser.assemble(raw_image(noise()))
    np.testing.assert_allclose(frame.pose, pose(10, 90) @ pose(0.1) @ MOUNT, atol=1e-9)


def test_a_missing_link_to_the_camera_is_named():
    synchroniser = mounted(pose_topic="/odom")
    synchroniser.add_pose(pose_message("Odometry", 1, pose(), child="chassis"))
    result = synchroniser.assemble(raw_image(noise()))
    assert result.status is Status.NO_POSE
    assert f"does not link '{CAMERA_FRAME}' to 'chassis'" in result.detail


@pytest.mark.parametrize("frame_id", ["", "map"])
def test_an_image_that_names_no_camera_gets_no_identity_pose(frame_id):
    result = located().assemble(raw_image(noise(), header=header(at(1), frame_id)))
    assert result.status is Status.NO_POSE


def test_an_image_waits_for_late_tf_but_not_for_ever():
    synchroniser = mounted(pose_wait=10)
    for seconds in (1, 2):
        synchroniser.add_image(raw_image(noise(), seconds=seconds), seconds)
    assert not list(synchroniser.release(5))
    synchroniser.add_transforms(transform(at(1), "map", "base_link", pose(3)), static=False)
    (first,), (second,) = list(synchroniser.release(5)), list(synchroniser.release(12.1))
    np.testing.assert_allclose(synchroniser.assemble(first.image).pose, pose(3) @ MOUNT, atol=1e-9)
    assert synchroniser.assemble(second.image).status is Status.NO_POSE


@pytest.mark.parametrize(("is_live", "released"), [(True, [True]), (False, [False, True])])
def test_an_image_without_depth_gives_way_live_and_is_kept_in_a_replay(is_live, released):
    synchroniser = mounted(depth_topic="/depth")
    older, newer, depth = (raw_image(noise(), seconds=seconds) for seconds in (1, 2, 2))
    for image in (older, newer):
        synchroniser.add_image(image, 0)
    synchroniser.add_pair(newer, depth) if is_live else synchroniser.add_depth(depth)
    assert [arrival.depth is depth for arrival in synchroniser.release(9)] == released


def test_calibration_for_another_size_is_rescaled_and_said_once(caplog):
    synchroniser = located()
    synchroniser.add_camera_info(camera_info(0, CAMERA))
    frames = [synchroniser.assemble(raw_image(noise())) for _ in range(2)]
    assert frames[1].camera.K_at((64, 48))[0, 0] == pytest.approx(50)
    assert caplog.text.count("rescaled") == 1


@pytest.mark.parametrize("fault", [{"K": np.zeros((3, 3))}, {"height": 360}])
def test_unusable_calibration_is_done_without(fault):
    synchroniser = located()
    synchroniser.add_camera_info(camera_info(0, replace(CAMERA, **fault)))
    assert synchroniser.assemble(raw_image(noise())).camera is None


def test_bad_depth_does_not_cost_the_frame(caplog):
    frame = located().assemble(raw_image(noise()), raw_image(noise()))
    assert frame.depth is None
    assert "Depth is not used" in caplog.text


def test_covariance_counts_on_the_floor_plane_only_and_the_localiser_has_the_last_word():
    synchroniser = Synchroniser(InputConfig(pose_topic="/odom", pose_frame=CAMERA_FRAME))
    odometry, amcl = (pose_message(k, 1, pose()) for k in ("Odometry", "PoseWithCovarianceStamped"))
    odometry.pose.covariance[[0, 7, 14, 21, 28, 35]] = 0.01, 0.04, 1e9, 1e9, 1e9, (np.pi / 4) ** 2
    synchroniser.add_pose(odometry)
    frame = synchroniser.assemble(raw_image(noise()))
    assert (frame.pose_sigma, frame.heading_sigma) == pytest.approx((0.2, 45))
    for variance, sigma in ((4, 2), (-1, 0), (np.nan, np.inf)):
        amcl.pose.covariance[0] = variance
        synchroniser.add_covariance(amcl)
        assert min(synchroniser.assemble(raw_image(noise())).pose_sigma, 9) == pytest.approx(
            min(sigma, 9)
        )
