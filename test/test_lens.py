import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from terdnet_ros.frames import Camera, resampling
from terdnet_ros.geometry.camera import Lens, pixel_grid
from terdnet_ros.inputs.messages import is_rectified, read_camera
from terdnet_ros.inputs.writing import camera_info

SIZE = (64, 48)
K = np.array([[50.0, 0, 31], [0, 52, 24], [0, 0, 1]])
MODELS = {"plumb_bob": 5, "rational_polynomial": 8, "equidistant": 4}


@given(st.sampled_from(sorted(MODELS)), st.lists(st.floats(-0.02, 0.02), min_size=8, max_size=8))
def test_projection_agrees_with_opencv_and_undoes_unprojection(model, terms):
    terms = np.array(terms[: MODELS[model]])
    lens = Lens.from_camera(Camera(*SIZE, K, model, tuple(terms)), SIZE)
    project = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    points = 3 * lens.rays.reshape(-1, 1, 3).astype(float)
    expected = project(points, np.zeros(3), np.zeros(3), K, terms)[0]
    np.testing.assert_allclose(lens.project(points), expected, atol=0.01)
    np.testing.assert_allclose(lens.project(lens.rays), pixel_grid(SIZE), atol=0.05)


def test_points_behind_the_camera_or_beyond_the_calibration_are_unseen():
    lens = Lens.from_camera(Camera(*SIZE, K, "plumb_bob", (-0.1, 0, 0, 0, 0)), SIZE)
    # The polynomial would put the last one back at the image's centre.
    points = np.array([[[0, 0, 1], [0, 0, -1], [np.sqrt(10), 0, 1]]])
    assert lens.holds(lens.project(points)).tolist() == [[True, False, False]]


@pytest.mark.parametrize(
    ("topic", "terms"),
    [("/cam/image_raw", 5), ("/direct/image", 5), ("/cam/image_rect_color/compressed", 0)],
)
def test_a_rectified_image_is_not_undistorted_again(topic, terms):
    info = camera_info(0, Camera(*SIZE, K, "plumb_bob", (-0.1, 0, 0, 0, 0)))
    assert len(read_camera(info, rectified=is_rectified(topic)).distortion) == terms


@given(*[st.tuples(st.integers(1, 4000), st.integers(1, 4000))] * 2)
def test_resampling_maps_outer_edges_to_outer_edges(source, target):
    edges = np.array([[[-0.5, -0.5], np.subtract(source, 0.5)]])
    moved = cv2.perspectiveTransform(edges, resampling(source, target))[0]
    np.testing.assert_allclose(moved, [[-0.5, -0.5], np.subtract(target, 0.5)], atol=1e-2)


def test_a_fisheye_is_used_as_far_as_it_looks_forwards():
    wide = np.array([[22.0, 0, 32], [0, 22, 24], [0, 0, 1]])
    covered = Lens.from_camera(Camera(*SIZE, wide, "equidistant", (0,) * 4), SIZE).covered
    assert (covered[24].all(), covered[0, 0]) == (True, False)
