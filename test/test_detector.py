"""The shipped model with its defaults."""

import cv2
import numpy as np
import pytest
from PIL import Image

from samples import f1, frame, noise, room, with_carton
from terdnet_ros.config import Config
from terdnet_ros.detection.detector import Detector
from terdnet_ros.detection.overlay import draw_overlay
from terdnet_ros.detection.postprocess import Hysteresis, Scores, find_change
from terdnet_ros.detection.quality import check_usable
from terdnet_ros.errors import InputError, NotAlignedError, UnusableImageError
from terdnet_ros.frames import image_size
from terdnet_ros.images import write_image
from terdnet_ros.patrol import Patrol


def shifted(image, pixels):
    return np.roll(image, pixels, axis=1)


def test_added_and_removed_objects_are_both_found(detector):
    furnished, truth = with_carton(room())
    assert f1(detector.detect(room(), furnished).mask, truth) > 80
    assert f1(detector.detect(furnished, room()).mask, truth) > 80


def test_a_model_is_chosen_by_name_and_takes_files_and_pil_images(tmp_path):
    detector, (furnished, _) = Detector("terdnet-fast"), with_carton(room())
    expected = detector.detect(room(), furnished)
    write_image(path := tmp_path / "before.png", room())
    for before, after in (
        (path, Image.fromarray(furnished).convert("RGBA")),
        (str(path), furnished),
    ):
        change = detector.detect(before, after)
        np.testing.assert_array_equal(change.mask, expected.mask)
        np.testing.assert_array_equal(draw_overlay(after, change), draw_overlay(furnished, change))
    deep = Image.fromarray(room()[..., 1].astype(np.uint16) * 257)
    assert not detector.detect(room()[..., [1, 1, 1]], deep).mask.any()
    assert expected.mask.any() and detector.engine.spec.architecture.encoder == "dinov2-s-half"


def test_what_the_api_cannot_take_is_an_input_error(detector):
    for mistake in (
        lambda: Detector({"model": "terdnet-fast"}),
        lambda: Patrol("my_map"),
        lambda: detector.detect(None, room()),
        lambda: detector.detect("absent.jpg", room()),
        lambda: draw_overlay(noise(), detector.detect(room(), room())),
    ):
        with pytest.raises(InputError):
            mistake()


@pytest.mark.parametrize("gain", [0.5, 0.9, 1.2])
def test_an_unchanged_scene_is_quiet_under_any_exposure_and_noise(detector, gain):
    later = gain * room() + np.random.default_rng(0).normal(0, 3, room().shape)
    change = detector.detect(room(), later.clip(0, 255).astype(np.uint8))
    assert (change.changed_fraction, change.valid_fraction) == (0, 1)


def test_the_mask_is_in_the_live_frame_and_unseen_pixels_are_not_change(detector):
    live, truth = (cv2.resize(shifted(image, 80), (960, 720)) for image in with_carton(room()))
    change = detector.detect(room(), live)
    assert f1(change.mask, truth) > 80
    assert not change.valid[:, :110].any()
    assert not change.mask[:, :110].any()
    assert change.valid[20:-20, 130:-20].all()


def test_another_view_is_refused_unless_the_pose_vouches_for_it(detector):
    other = with_carton(noise(size=(640, 480)), 0, 0, 480)[0]
    with pytest.raises(NotAlignedError):
        detector.detect(room(), other)
    with Patrol(Config(), detector) as patrol:
        patrol.process(frame(image=room()))
        change = patrol.process(frame(image=other, seconds=60)).change
    assert change.changed_fraction > 0.25


@pytest.mark.parametrize("image", [room()[..., 0], room() / 255, np.dstack([room()] * 2)])
def test_an_array_that_is_not_rgb_bytes_is_explained(image):
    with pytest.raises(InputError, match="uint8 RGB"):
        check_usable(image)


@pytest.mark.parametrize(
    ("image", "fault"),
    [
        (room() // 40, "black"),
        (room() // 40 + 249, "saturated"),
        (np.full_like(room(), 128), "blank"),
        (cv2.GaussianBlur(room(), (0, 0), 15), "blurred"),
        (room()[:10], "640x10"),
    ],
)
def test_an_unusable_image_is_named(image, fault):
    with pytest.raises(UnusableImageError, match=fault):
        check_usable(image)


def test_regions_are_valid_large_enough_and_largest_first():
    scores, valid = np.zeros((100, 100), np.float32), np.ones((100, 100), bool)
    scores[:2, :2], scores[10:20, 10:15], scores[50:70, 80:] = 0.9, 0.8, 0.6
    valid[:, 90:] = 0
    change = find_change(Scores(scores, valid), Hysteresis(0.5, outline=1, min_region=0.001))
    found = [(r.x, r.y, r.width, r.height, round(r.confidence, 2)) for r in change.regions]
    assert found == [(80, 50, 10, 20, 0.6), (10, 10, 5, 10, 0.8)]
    assert change.changed_fraction == 0.025


def test_a_moved_object_is_change_in_both_places(detector):
    (before, left), (after, arrived) = (with_carton(room(), x, 280, 110) for x in (150, 290))
    assert f1(detector.detect(before, after).mask, left | arrived) > 75


def test_a_small_object_is_found_in_a_large_image(detector):
    before = cv2.resize(room(), (1440, 1080), interpolation=cv2.INTER_CUBIC)
    after, truth = with_carton(np.roll(before, 25, axis=1), 700, 800, 28)
    assert f1(detector.detect(before, after).mask, truth) > 70


@pytest.mark.parametrize(("resolution", "size"), [(256, (256, 192)), (640, (640, 480))])
def test_resolution_is_the_long_side_at_which_frames_are_compared(resolution, size):
    detector, (furnished, truth) = Detector(Config(resolution=resolution)), with_carton(room())
    assert image_size(detector.engine.shrink(room())) == size
    assert f1(detector.detect(room(), furnished).mask, truth) > 80


@pytest.mark.parametrize(("threshold", "areas"), [(0.99, []), (0.95, [400]), (0.5, [900, 500])])
def test_a_region_must_pass_the_threshold_somewhere_and_extends_to_the_outline(threshold, areas):
    scores = np.zeros((60, 100), np.float32)
    scores[5:30, 5:25], scores[20:50, 40:70] = 0.6, 0.9
    scores[5:25, 5:25], scores[10, 10] = 0.85, 0.98
    change = find_change(Scores(scores, scores >= 0), Hysteresis(threshold, 0.8, min_region=0))
    assert [region.area for region in change.regions] == areas
    assert np.count_nonzero(change.mask) == sum(areas)
