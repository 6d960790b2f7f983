from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samples import CAMERA, noise, pose, room, with_carton
from terdnet_ros.detection.alignment import align, find_landmarks, warp_onto
from terdnet_ros.detection.prior import predicted_homography
from terdnet_ros.frames import Frame, resampling

SIZE = (384, 288)
CORNERS = np.float32([[60, 50], [320, 50], [320, 240], [60, 240]])


def small(image):
    return cv2.resize(image, SIZE, interpolation=cv2.INTER_AREA)


def moved(points, homography):
    return cv2.perspectiveTransform(np.float32(points)[None], homography)[0]


def aligned(reference, live):
    return align(find_landmarks(reference), find_landmarks(live), [np.eye(3)])


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_a_homography_is_recovered_under_other_light(seed):
    rng = np.random.default_rng(seed)
    targets = np.float32(CORNERS + rng.uniform(-8, 8, (4, 2)) + rng.uniform(-30, 30, 2))
    warp = cv2.getPerspectiveTransform(CORNERS, targets)
    live = cv2.warpPerspective(small(room()), warp, SIZE, borderMode=cv2.BORDER_REPLICATE) // 2
    alignment = aligned(small(room()), live)
    assert alignment.confirmed
    assert np.abs(moved(targets, alignment.homography) - CORNERS).max() < 3


def test_a_large_moved_object_does_not_drag_an_aligned_pair():
    before, after = (small(with_carton(room(), x, 200, 230)[0]) for x in (150, 230))
    np.testing.assert_array_equal(aligned(before, after).homography, np.eye(3))


def test_unrelated_images_are_not_confirmed():
    assert not aligned(small(room()), noise(size=SIZE)).confirmed


def test_what_the_live_image_does_not_cover_shows_the_reference():
    reference, live = noise(0), noise(1)
    warped, covered = warp_onto(reference, live, np.array([[1.0, 0, 10], [0, 1, 0], [0, 0, 1]]))
    np.testing.assert_array_equal(warped, np.hstack([reference[:, :10], live[:, :-10]]))
    assert covered[0].tolist() == [0] * 10 + [255] * 54


@given(*[st.tuples(st.integers(1, 4000), st.integers(1, 4000))] * 2)
def test_resampling_maps_outer_edges_to_outer_edges(source, target):
    edges = moved([[-0.5, -0.5], np.subtract(source, 0.5)], resampling(source, target))
    np.testing.assert_allclose(edges, [[-0.5, -0.5], np.subtract(target, 0.5)], atol=1e-2)


def test_the_prior_follows_a_turn_and_with_depth_a_step():
    keyframe, centre = Frame(0, room(), pose(), CAMERA), [[320, 240]]
    turned = predicted_homography(keyframe, replace(keyframe, pose=pose(0, 10)))
    assert moved(centre, turned)[0] == pytest.approx([320 + 500 * np.tan(np.radians(10)), 240])
    stepped = replace(keyframe, pose=pose(0.2), depth=np.full((48, 64), 2, np.float32))
    assert moved(centre, predicted_homography(keyframe, stepped))[0] == pytest.approx([370, 240])
    assert predicted_homography(keyframe, replace(keyframe, camera=None)) is None
