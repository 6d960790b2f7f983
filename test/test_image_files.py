import numpy as np
import pytest
from PIL import Image

from samples import noise, room
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.datasets import labelled_sets
from terdnet_ros.images import read_rgb, write_image
from terdnet_ros.inputs.pairs import read_mask

HEIC = b"\0\0\0\x18ftypheic" + bytes(100)


def test_alpha_and_16_bits_give_the_plain_image(tmp_path):
    Image.fromarray(noise()).convert("RGBA").save(tmp_path / "é alpha.png")
    write_image(tmp_path / "deep.png", noise().astype(np.uint16) * 257)
    for path in tmp_path.glob("*.png"):
        np.testing.assert_array_equal(read_rgb(path), noise())


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(room())).save(tmp_path / "phone.JPG", exif=exif, quality=95)
    assert np.abs(read_rgb(tmp_path / "phone.JPG").astype(int) - room()).mean() < 2


@pytest.mark.parametrize("name", ["a.HEIC", "a.jpg", "a.avif", "a.dng"])
def test_a_format_that_cannot_be_read_is_named_with_the_way_to_convert(tmp_path, name):
    (tmp_path / name).write_bytes(HEIC)
    with pytest.raises(InputError, match="not supported; convert to JPEG"):
        read_rgb(tmp_path / name)


def test_such_a_photo_fails_its_folder_until_it_has_been_converted(terdnet, tmp_path):
    folders = [tmp_path / visit for visit in ("t0", "t1")]
    command = ["detect", *folders, "--out", tmp_path / "out", "--model", "terdnet-fast"]
    for folder in folders:
        write_image(folder / "a.jpg", room())
        (folder / "b.HEIC").write_bytes(HEIC)
    status, printed = terdnet(*command)
    assert (status, "b.HEIC" in printed, (tmp_path / "out" / "a.png").exists()) == (1, True, True)
    for folder in folders:
        write_image(folder / "b.jpg", room())
    assert terdnet(*command)[0] == 0


def test_an_empty_file_is_named(tmp_path):
    (tmp_path / "empty.png").touch()
    with pytest.raises(InputError, match=r"empty\.png"):
        read_rgb(tmp_path / "empty.png")


@pytest.mark.parametrize(("mode", "colour"), [("L", 1), ("L", 255), ("P", (0, 0, 51)), ("1", 1)])
def test_any_colour_but_black_is_change(tmp_path, mode, colour):
    image = Image.new("RGB" if mode == "P" else mode, (2, 1))
    image.putpixel((1, 0), colour)
    image.convert(mode).save(tmp_path / "mask.png")
    assert read_mask(tmp_path / "mask.png", (4, 1)).tolist() == [[False, False, True, True]]


def test_a_pair_without_its_mask_is_named(tmp_path):
    for folder in ("t0", "t1"):
        write_image(tmp_path / folder / "7.png", noise())
    with pytest.raises(InputError, match="t1/7 has no partner"):
        labelled_sets(tmp_path)
