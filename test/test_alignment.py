"""Alignment of views whose true correspondence is known. No network runs here."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samples import CAMERA, noise, pose, poses, room, with_carton
from terdnet_ros.alignment.aligner import align
from terdnet_ros.alignment.tuning import AlignmentTuning
from terdnet_ros.evaluation.robustness_cases import KINDS, Perturbation
from terdnet_ros.frames import Camera, remap_image
from terdnet_ros.geometry.camera import Lens, pixel_grid
from terdnet_ros.geometry.view import View, fill_smoothly
from terdnet_ros.geometry.warp import warp_onto

SIZE = (640, 480)
GRID = pixel_grid(SIZE)
FOCAL = CAMERA.K[0, 0]
WALL, PANEL, STEP = 6.0, 2.0, 0.3


def to_live(alignment):
    return alignment.warp.to_live.resized(SIZE, SIZE)


def to_keyframe(alignment):
    return alignment.warp.to_keyframe.resized(SIZE, SIZE)


def error_of(alignment, homography):
    """The median distance from the truth, in pixels."""
    lookup = to_live(alignment)
    errors = np.linalg.norm(lookup.coordinates - cv2.perspectiveTransform(GRID, homography), axis=2)
    return np.median(errors[lookup.visible])


def panel_before_wall(x, *, has_panel=True, depth=True, error=0):
    """From x metres to the right. Seen from 0, the panel covers columns 220 to 460."""
    image = np.roll(room(), -round(FOCAL * x / WALL), axis=1)
    metres = np.full(SIZE[::-1], WALL, np.float32)
    if has_panel:
        left = 220 - round(FOCAL * x / PANEL)
        image[60:400, left : left + 240] = room(12)[:340, 200:440]
        metres[60:400, left : left + 240] = PANEL
    return View.from_image(image, CAMERA, pose(x + error / 30, error), metres if depth else None)


@settings(max_examples=8)
@given(st.sampled_from(KINDS), st.integers(0, 1000))
def test_a_homography_is_recovered_in_the_dark(kind, seed):
    perturbation = Perturbation(kind, 100)
    dark = perturbation.apply(room(), seed)[0] // 6
    alignment = align(View.from_image(room()), View.from_image(dark))
    assert alignment.confirmed
    assert error_of(alignment, perturbation.homography(SIZE, seed)) < 2


@pytest.mark.parametrize("zoom", [0.66, 1.5])
def test_a_zoomed_view_is_recovered_where_keypoints_fail(zoom, monkeypatch):
    monkeypatch.setattr("terdnet_ros.alignment.matching.TUNING", AlignmentTuning(keypoint_ratio=0))
    homography = np.array([[zoom, 0, 470 - 320 * zoom], [0, zoom, 240 - 240 * zoom], [0, 0, 1]])
    gravel = cv2.resize(noise(size=(80, 60)), SIZE)
    alignment = align(
        View.from_image(gravel), View.from_image(cv2.warpPerspective(gravel, homography, SIZE))
    )
    assert error_of(alignment, homography) < 2


def test_a_rolled_camera_is_recovered():
    roll = np.vstack([cv2.getRotationMatrix2D((320, 240), 40, 1.1), [0, 0, 1]])
    alignment = align(
        View.from_image(room()), View.from_image(cv2.warpPerspective(room(), roll, SIZE))
    )
    assert error_of(alignment, roll) < 2


@pytest.mark.parametrize("shift", [15, 40, 80])
@pytest.mark.parametrize("camera", [None, CAMERA])
def test_an_aligned_pair_is_left_alone_though_a_large_object_moved(shift, camera):
    before, after = (with_carton(room(), x, 200, 230)[0] for x in (150, 150 + shift))
    alignment = align(
        View.from_image(before, camera, pose()), View.from_image(after, camera, pose(0.1, 3))
    )
    np.testing.assert_array_equal(warp_onto(before, after, alignment.warp.to_live), after)


@pytest.mark.parametrize("other", [noise(size=SIZE), np.full_like(room(), 128), room()[::-1]])
def test_unrelated_images_are_not_confirmed(other):
    assert not align(View.from_image(room()), View.from_image(other)).confirmed


@pytest.mark.parametrize("depths", [(True, True), (True, False), (False, True), (False, False)])
def test_parallax_is_followed_under_a_wrong_pose(depths):
    keyframe = panel_before_wall(0, depth=depths[0])
    live = panel_before_wall(STEP, depth=depths[1], error=3)
    shifts = GRID[..., 0] - to_live(align(keyframe, live)).coordinates[..., 0]
    assert shifts[250, 340] == pytest.approx(FOCAL * STEP / PANEL, abs=5)
    assert shifts[150, 580] == pytest.approx(FOCAL * STEP / WALL, abs=5)


def test_one_homography_cannot_follow_parallax():
    views = panel_before_wall(0), panel_before_wall(STEP)
    assert align(*views, "homography").similarity < align(*views).similarity - 0.1


def test_what_the_keyframe_never_saw_is_not_valid():
    visible = to_keyframe(align(panel_before_wall(0), panel_before_wall(STEP))).visible[250]
    assert not visible[395:425].any()  # It was behind the panel.
    assert not visible[625:].any()  # It was outside the image.
    assert visible[:375].all()
    assert visible[445:605].all()


def test_with_depth_a_removed_object_is_placed_where_it_would_be_seen():
    alignment = align(panel_before_wall(0), panel_before_wall(STEP, has_panel=False))
    was_panel = np.zeros(SIZE[::-1], np.uint8)
    was_panel[60:400, 220:460] = 1
    lookup = to_keyframe(alignment)
    columns = np.flatnonzero((lookup.remap(was_panel) * lookup.visible)[250])
    assert columns[[0, -1]] == pytest.approx([145, 385], abs=8)


def test_a_turn_is_followed_through_a_fisheye_lens():
    K = np.array([[280.0, 0, 320], [0, 280, 240], [0, 0, 1]])
    camera = Camera(*SIZE, K, "equidistant", (0.0,) * 4)
    lens = Lens.from_camera(camera, SIZE)
    truth = lens.project(lens.rays @ pose(0, 15)[:3, :3].T)
    live = View.from_image(remap_image(room(), truth), camera, pose(0, 10))
    lookup = to_keyframe(align(View.from_image(room(), camera, pose()), live))
    assert np.percentile(np.linalg.norm(lookup.coordinates - truth, axis=2)[lookup.visible], 90) < 3


def test_the_reference_stands_in_for_what_is_unseen_in_the_live_light():
    live = np.roll(room(), -100, axis=1) // 2
    warped = warp_onto(
        room(), live, align(View.from_image(room()), View.from_image(live)).warp.to_live
    )
    assert cv2.absdiff(warped, room() // 2)[:, :90].mean() < 2


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 40))
def test_filling_keeps_known_values_and_stays_within_their_range(seed, rows, columns):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, columns)).astype(np.float32)
    known = rng.random(values.shape) < 0.1
    known[0, 0] = True
    filled = fill_smoothly(np.where(known, values, np.float32("nan")), known)
    np.testing.assert_allclose(filled[known], values[known], atol=1e-5)
    assert values[known].min() - 1e-4 <= filled.min() <= filled.max() <= values[known].max() + 1e-4


def test_a_keyframe_without_calibration_takes_the_live_lens():
    camera = Camera(*SIZE, CAMERA.K, "plumb_bob", (-0.2, 0.05, 0, 0, 0))
    plain, calibrated = View.from_image(room()), View.from_image(room(), camera, pose())
    for views in ((plain, calibrated), (calibrated, plain)):
        assert np.abs(to_live(align(*views)).coordinates - GRID).max() < 0.5


def odd_image(kind, size, shift):
    x, y = np.moveaxis(pixel_grid(size) + shift, 2, 0)
    plain = {"stripes": x // 9 % 2, "checks": (x // 12 + y // 12) % 2, "line": abs(y - 20) < 2}
    if kind in plain:
        return np.dstack([200 * plain[kind]] * 3).astype(np.uint8)
    return np.roll(cv2.resize(room(), size), shift, axis=1)


@pytest.mark.filterwarnings("error")
@settings(max_examples=60)
@given(
    st.sampled_from(["stripes", "checks", "line", "room", "room"]),
    st.sampled_from([(640, 480), (33, 33), (2000, 40), (90, 400)]),
    st.integers(0, 30),
    st.sampled_from([("", ()), ("equidistant", (0,) * 4), ("plumb_bob", (-9, 0, 1, 0, 0))]),
    st.sampled_from([0.05, 0.3, 1, 30]),
    st.sampled_from([None, 0, 0.11, 3, 6e4, np.inf, np.nan]),
    st.one_of(st.just(pose(0.3)), poses),
)
def test_no_odd_input_breaks_alignment(kind, size, shift, lens, focal, metres, live_pose):
    K = np.array([[focal * size[0], 0, size[0] / 2], [0, focal * size[0], size[1] / 2], [0, 0, 1]])
    depth = None if metres is None else np.full(size[::-1], metres, np.float32)
    keyframe, live = (
        View.from_image(odd_image(kind, size, moved), Camera(*size, K, *lens), where, depth)
        for moved, where in ((0, pose()), (shift, live_pose))
    )
    alignment = align(keyframe, live)
    assert -1 <= alignment.similarity <= 1.001
    for lookup in (alignment.warp.to_live, alignment.warp.to_keyframe):
        assert np.isfinite(lookup.coordinates).all()
