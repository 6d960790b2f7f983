import cv2
import numpy as np
import pytest

from samples import as_thermal, room
from terdnet_ros.detection.quality import check_usable
from terdnet_ros.errors import UnusableImageError
from terdnet_ros.images import to_8_bits

GREY = cv2.cvtColor(room(), cv2.COLOR_RGB2GRAY)


def difference(a, b):
    return np.abs(to_8_bits(a).astype(int) - to_8_bits(b))


@pytest.mark.parametrize("kelvins", [3, 10, 30])
def test_a_thermal_image_gets_a_photos_contrast_on_a_warm_day_too(kelvins):
    thermal = as_thermal(room(), kelvins)
    assert np.corrcoef(to_8_bits(thermal).ravel(), GREY.ravel())[0, 1] > 0.99
    assert to_8_bits(thermal).std() > GREY.std() / 2
    assert difference(thermal, thermal + 1500).max() <= 1


@pytest.mark.parametrize("stray", [0, 65535])
@pytest.mark.parametrize("clean", [as_thermal(room()), GREY * np.uint16(16)], ids=["K", "12 bits"])
def test_stray_values_leave_the_other_pixels_alone(clean, stray):
    dead = np.random.default_rng(0).random(clean.shape) < 0.005
    assert difference(np.where(dead, np.uint16(stray), clean), clean)[~dead].max() <= 1


@pytest.mark.parametrize("level", [27000, 31000, 45000], ids=["ice", "person", "furnace"])
def test_what_comes_into_a_thermal_view_hardly_changes_the_rest(level):
    before = as_thermal(room())
    after, rest = before.copy(), np.arange(640) % 160 >= 24
    after[:, ~rest] = level
    assert difference(after, before)[:, rest].mean() < 5
    assert difference(after, before)[:, ~rest].mean() > 90


def test_the_scale_never_jumps_as_a_12_bit_scene_dims():
    means = [
        to_8_bits((GREY * gain).astype(np.uint16)).mean() for gain in 16 * 0.98 ** np.arange(99)
    ]
    assert np.abs(np.diff(np.log(means))).max() < 0.05


def test_the_noise_behind_a_closed_shutter_is_not_made_into_a_picture():
    noise = np.random.default_rng(0).normal(30000, 6, (120, 160)).astype(np.uint16)
    with pytest.raises(UnusableImageError):
        check_usable(np.dstack([to_8_bits(noise)] * 3))


@pytest.mark.parametrize("level", [1, 300, 65535])
@pytest.mark.parametrize("side", [1, 100, 479])
def test_a_16_bit_mask_keeps_its_pixels(level, side):
    mask = np.zeros((480, 640), np.uint16)
    mask[1 : 1 + side, 1 : 1 + side] = level
    np.testing.assert_array_equal(to_8_bits(mask) > 0, mask > 0)
