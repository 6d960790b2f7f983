from dataclasses import replace
from threading import Timer

import numpy as np
import pytest

from samples import CAMERA, at, noise, pose, pose_message, raw_image
from terdnet_ros.config import InputConfig
from terdnet_ros.frames import Status
from terdnet_ros.sources.assembler import FrameAssembler
from terdnet_ros.sources.route_bag import CAMERA_FRAME, MOUNT, camera_info, header, transform


def mounted(**settings):
    assembler = FrameAssembler(InputConfig(**settings))
    assembler.add_transforms(transform(0, "/base_link", f"/{CAMERA_FRAME}", MOUNT), static=True)
    return assembler


def located():
    assembler = mounted()
    assembler.add_transforms(transform(0, "map", "base_link", pose()), static=True)
    return assembler


@pytest.mark.parametrize("kind", ["Odometry", "PoseStamped", "PoseWithCovarianceStamped"])
def test_a_pose_topic_goes_through_tf_at_both_ends(kind):
    assembler = mounted(pose_topic="/pose")
    assembler.add_transforms(transform(0, "map", "odom", pose(10, 90)), static=True)
    for seconds, x in ((0.75, 0), (1.25, 0.2)):
        assembler.add_pose(pose_message(kind, seconds, pose(x), parent="odom"))
    frame = assembler.assemble(raw_image(noise()))
    np.testing.assert_allclose(frame.pose, pose(10, 90) @ pose(0.1) @ MOUNT, atol=1e-9)


def test_a_missing_link_to_the_camera_is_named():
    assembler = mounted(pose_topic="/odom")
    assembler.add_pose(pose_message("Odometry", 1, pose(), child="chassis"))
    result = assembler.assemble(raw_image(noise()))
    assert result.status is Status.NO_POSE
    assert f"does not link '{CAMERA_FRAME}' to 'chassis'" in result.detail


@pytest.mark.parametrize("frame_id", ["", "map"])
def test_an_image_that_names_no_camera_gets_no_identity_pose(frame_id):
    result = located().assemble(raw_image(noise(), header=header(at(1), frame_id)))
    assert result.status is Status.NO_POSE


def test_late_tf_is_waited_for():
    assembler, image = mounted(pose_wait=10), raw_image(noise())
    late = transform(at(1), "map", "base_link", pose(3))
    Timer(0.05, assembler.add_transforms, [late], {"static": False}).start()
    assembler.wait_for_pose(image)
    np.testing.assert_allclose(assembler.assemble(image).pose, pose(3) @ MOUNT, atol=1e-9)


def test_calibration_for_another_size_is_rescaled_and_said_once(caplog):
    assembler = located()
    assembler.add_camera_info(camera_info(0, CAMERA))
    frames = [assembler.assemble(raw_image(noise())) for _ in range(2)]
    assert frames[1].camera.K_at((64, 48))[0, 0] == pytest.approx(50)
    assert caplog.text.count("rescaled") == 1


@pytest.mark.parametrize("fault", [{"K": np.zeros((3, 3))}, {"height": 360}])
def test_unusable_calibration_is_done_without(fault):
    assembler = located()
    assembler.add_camera_info(camera_info(0, replace(CAMERA, **fault)))
    assert assembler.assemble(raw_image(noise())).camera is None


def test_bad_depth_does_not_cost_the_frame(caplog):
    frame = located().assemble(raw_image(noise()), raw_image(noise()))
    assert frame.depth is None
    assert "Depth is not used" in caplog.text


def test_covariance_counts_on_the_floor_plane_only_and_the_localiser_has_the_last_word():
    assembler = FrameAssembler(InputConfig(pose_topic="/odom", pose_frame=CAMERA_FRAME))
    odometry, amcl = (pose_message(k, 1, pose()) for k in ("Odometry", "PoseWithCovarianceStamped"))
    odometry.pose.covariance[[0, 7, 14, 21, 28, 35]] = 0.01, 0.04, 1e9, 1e9, 1e9, (np.pi / 4) ** 2
    assembler.add_pose(odometry)
    frame = assembler.assemble(raw_image(noise()))
    assert (frame.pose_sigma, frame.heading_sigma) == pytest.approx((0.2, 45))
    for variance, sigma in ((4, 2), (-1, 0), (np.nan, np.inf)):
        amcl.pose.covariance[0] = variance
        assembler.add_covariance(amcl)
        assert min(assembler.assemble(raw_image(noise())).pose_sigma, 9) == pytest.approx(
            min(sigma, 9)
        )
