"""The second look, with networks that say what each test needs."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from samples import room
from stage import BOX, Card, ColourEngine, drive, patrol, shot
from terdnet_ros.alignment.tokens import follow_tokens
from terdnet_ros.detection.detector import Detector
from terdnet_ros.detection.verification import TUNING
from terdnet_ros.frames import resized
from terdnet_ros.geometry.camera import pixel_grid
from terdnet_ros.geometry.warp import RemapGrid

WORKING = 320, 240


class Scripted(ColourEngine):
    """Its first look gives these scores, and every later one `later` everywhere."""

    def __init__(self, first, later):
        self.first, self.later, self.looks = first, later, []

    def shrink(self, image):
        return resized(image, WORKING)

    def decode(self, t0, t1):
        self.looks.append(shape := t0[0].shape[1:3])
        return self.first if len(self.looks) == 1 else np.full(shape, self.later, np.float32)


def detect(squares, later, *, nearer=False):
    """Each square is x, y, side and score."""
    first = np.zeros(WORKING[::-1], np.float32)
    for x, y, side, score in squares:
        first[y : y + side, x : x + side] = score
    engine, live = Scripted(first, later), room() // 2 + 128
    live = resized(live[12:-12, 16:-16], (640, 480)) if nearer else live
    return Detector(engine=engine).detect(room(), live), engine.looks


def test_a_quiet_frame_costs_one_look():
    change, looks = detect([(50, 50, 60, 0.05)], later=1)
    assert (change.regions, change.valid_fraction, len(looks)) == ((), 1, 1)


@pytest.mark.parametrize(
    ("side", "second"), [(110, (240, 320)), (80, (160, 160)), (10, (160, 160))]
)
@pytest.mark.parametrize("recurs", [True, False])
def test_only_what_both_looks_show_is_change(side, second, recurs):
    change, looks = detect([(100, 100, side, 0.99)], later=0.99 if recurs else 0.1, nearer=True)
    assert (len(change.regions), change.valid_fraction, looks[1:]) == (recurs, 1, [second])


def test_a_still_camera_has_no_warp_to_doubt():
    change, looks = detect([(100, 100, 80, 0.99)], later=0)
    assert (len(change.regions), len(looks)) == (1, 1)


def test_a_parked_camera_is_compared_again_only_once_its_picture_differs(monkeypatch):
    drive([shot(0, 0)], "map")
    looks, decode = [], ColourEngine.decode
    monkeypatch.setattr(ColourEngine, "decode", lambda *own: looks.append(1) or decode(*own))
    rng, speck = np.random.default_rng(0), Card(-0.8, 3.9, 1.5, 0.12)
    frames = [shot(0, 100 + i / 10, [BOX] if i < 6 else [BOX, speck]) for i in range(7)]
    noisy = [
        replace(f, image=f.image + rng.integers(4, size=(240, 320, 3), dtype="u1")) for f in frames
    ]
    with patrol() as route:
        found = [(len(route.process(frame).change.regions), len(looks)) for frame in noisy]
    assert found[:6] == [(1, found[0][1])] * 6
    assert found[6][0] == 2


def test_numpys_threads_rest_while_the_network_runs_and_only_then(monkeypatch):
    def threads():
        return {
            own["num_threads"] for own in threadpool_info() if own["internal_api"] == "openblas"
        }

    seen, decode = [], Scripted.decode
    monkeypatch.setattr(Scripted, "decode", lambda *own: seen.append(threads()) or decode(*own))
    with threadpool_limits(2, "blas"):
        before = threads()
        detect([], later=0)
        assert (seen, threads(), 2 in before) == ([{1}], before, True)


@pytest.mark.parametrize(("side", "found"), [(6, 1), (80, 0)])
def test_a_small_thing_may_be_faint_in_the_first_look_and_a_large_one_may_not(side, found):
    assert len(detect([(100, 100, side, 0.3)], later=0.99)[0].regions) == found


@pytest.mark.parametrize("score", [0.3, 0.99])
def test_a_busy_frame_has_a_bounded_cost_and_calls_nothing_clear_unseen(score):
    corners = [(x, y) for x in range(10, 310, 70) for y in range(10, 230, 70)]
    change, looks = detect([(x, y, 5, score) for x, y in corners], later=0.99)
    assert len(looks) <= 2 + TUNING.max_crops < len(corners)
    centres = tuple(2 * np.array(corners).T[::-1] + 4)
    is_change, is_valid = change.mask[centres] > 0, change.valid[centres] > 0
    assert (is_change == is_valid).all()
    assert is_change.sum() == (len(corners) if score > 0.5 else TUNING.max_crops)


def test_a_second_keyframe_fills_the_strip_that_the_first_never_saw():
    drive([shot(0, 0)], "map")
    live = shot(0.7, 100, [replace(BOX, side=0.8), Card(2.9, 3.9, 1, 0.3, (20, 20, 250))])
    (alone,) = drive([live])
    drive([shot(1.5, 10)], "map")
    (both,) = drive([live])
    assert alone.change.valid_fraction < 0.9 < both.change.valid_fraction
    assert (len(alone.change.regions), len(both.change.regions)) == (1, 2)


@pytest.mark.parametrize(("parallax", "followed"), [(0.1, 0), (3, 3)])
def test_tokens_are_followed_only_where_the_camera_has_parallax(parallax, followed):
    keyframe = np.random.default_rng(0).normal(size=(18, 24, 64))
    live = keyframe.copy()
    live[5:14, 6:15] = keyframe[5:14, 9:18]
    still = RemapGrid(pixel_grid((96, 72)), np.ones((72, 96), bool), (96, 72))
    offsets = (follow_tokens(still, keyframe, live, parallax).coordinates - still.coordinates) / 4
    np.testing.assert_allclose(offsets[38, 42], (followed, 0), atol=0.3)
    np.testing.assert_allclose(offsets[4, 90], (0, 0), atol=0.3)


@given(st.integers(0, 300), st.integers(0, 150), st.integers(80, 320), st.floats(-3, 3))
def test_a_crop_of_a_warp_shows_what_the_whole_warp_shows_there(x, y, side, shift):
    image = cv2.GaussianBlur(room(), (0, 0), 2)
    grid = RemapGrid(
        0.97 * pixel_grid((128, 96)) + np.float32(shift), np.ones((96, 128), bool), (128, 96)
    )
    whole = grid.resized((640, 480), (640, 480)).remap(image)
    corners = np.array([(x, y), (x + side, y + side)]) / (640, 480)
    crop = grid.cropped(corners, 160).remap_from_any_size(image)
    assert cv2.absdiff(crop, resized(whole[y : y + side, x : x + side], (160, 160))).mean() < 1
