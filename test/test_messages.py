from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samples import as_semi_planar, as_uyvy, noise, raw_image, room
from terdnet_ros.errors import InputError
from terdnet_ros.inputs.messages import camera_info_beside, decode_depth, decode_image
from terdnet_ros.inputs.writing import compressed

RGB = noise(size=(6, 4))
GREY = RGB[..., 0]
ALPHA = np.full((4, 6, 1), 255, np.uint8)


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize(
    ("encoding", "pixels"),
    [
        ("rgb8", RGB),
        ("bgr8", RGB[..., ::-1]),
        ("8UC3", RGB[..., ::-1]),
        ("rgba8", np.dstack([RGB, ALPHA])),
        ("bgra8", np.dstack([RGB[..., ::-1], ALPHA])),
        ("rgb16", RGB.astype(np.uint16) * 257),
    ],
)
def test_colour_encodings_give_the_same_pixels(encoding, pixels, padding):
    np.testing.assert_array_equal(decode_image(raw_image(pixels, encoding, padding=padding)), RGB)


@pytest.mark.parametrize(
    ("encoding", "pixels"),
    [
        ("mono8", GREY),
        ("mono16", GREY.astype("<u2") * 257),
        ("mono16", (GREY.astype("<u2") * 256).astype(">u2")),
        ("mono16", GREY.astype("<u2") * 16),
    ],
)
def test_grey_encodings_give_the_same_pixels(encoding, pixels):
    decoded = decode_image(raw_image(pixels, encoding))
    np.testing.assert_allclose(decoded, np.dstack([GREY] * 3).astype(int), atol=1)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_keeps_its_colours(pattern):
    colour = {"r": 200, "g": 100, "b": 30}
    mosaic = np.tile(np.array([colour[c] for c in pattern], np.uint8).reshape(2, 2), (4, 4))
    assert decode_image(raw_image(mosaic, f"bayer_{pattern}8"))[4, 4].tolist() == [200, 100, 30]


@pytest.mark.parametrize(
    ("encoding", "order"), [("yuv422", 1), ("uyvy", 1), ("yuv422_yuy2", -1), ("yuyv", -1)]
)
def test_yuv_keeps_its_colours(encoding, order):
    decoded = decode_image(raw_image(as_uyvy(room())[..., ::order], encoding))
    assert np.abs(decoded.astype(int) - room()).mean() < 2


@pytest.mark.parametrize(
    ("encoding", "layout"),
    [
        *((name, {}) for name in ("nv12", "nv21", "nv16", "nv24")),
        ("nv21", {"padding": 64}),
        ("nv12", {"step": 960}),
    ],
)
def test_semi_planar_yuv_keeps_its_size_and_colours(encoding, layout):
    image = raw_image(as_semi_planar(room(), encoding), encoding, height=480, **layout)
    assert np.abs(decode_image(image).astype(int) - room()).mean() < 2


def test_padded_planes_are_found_and_missing_chroma_is_named():
    luma, chroma = np.split(as_semi_planar(room(), "nv12"), [480])
    padded = np.vstack([luma, luma[:32], chroma, chroma[:16]])
    decoded = decode_image(raw_image(padded, "nv12", height=480))
    assert np.abs(decoded.astype(int) - room()).mean() < 2
    with pytest.raises(InputError, match="luma and chroma of 640x480 nv12"):
        decode_image(raw_image(luma, "nv12"))


@pytest.mark.parametrize(
    ("kind", "start"), [("h264", b"\x09"), ("H.265", b"\x09"), ("", b"\0\0\0\x01")]
)
def test_video_in_a_compressed_image_is_named_with_the_way_to_convert(kind, start):
    with pytest.raises(InputError, match=r"video is not supported.*republish"):
        decode_image(compressed(0, kind, np.frombuffer(start + bytes(range(99)), np.uint8)))


def test_a_compressed_image_is_decoded_and_a_cut_off_one_is_refused():
    png = cv2.imencode(".png", RGB[..., ::-1])[1]
    np.testing.assert_array_equal(decode_image(compressed(0, "png", png)), RGB)
    jpeg = cv2.imencode(".jpg", room())[1]
    with pytest.raises(InputError, match="cut off"):
        decode_image(compressed(0, "jpeg", jpeg[: len(jpeg) // 2]))


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [({"height": 5}, "too few"), ({"width": 0}, "0x4"), ({"encoding": "h264"}, "h264")],
)
def test_a_faulty_image_is_explained(fault, complaint):
    with pytest.raises(InputError, match=complaint):
        decode_image(raw_image(RGB, **fault))


@given(
    st.sampled_from(
        ["rgb8", "mono16", "yuv422", "bayer_rggb16", "32FC1", "8SC2", "8UC7", "nv12", "nv24", ""]
    ),
    st.fixed_dictionaries({name: st.integers(0, 7) for name in ("width", "height", "step")}),
)
def test_any_header_gives_an_image_of_its_size_or_a_message(encoding, fields):
    with suppress(InputError):
        image = decode_image(raw_image(noise(), encoding, **fields))
        assert (image.shape, image.dtype) == ((fields["height"], fields["width"], 3), np.uint8)


def test_depth_in_every_form_is_metres():
    def transported(kind, constants, pixels):
        png = cv2.imencode(".png", np.array([pixels], np.uint16))[1]
        data = np.concatenate([np.array([0, *constants], "<f4").view(np.uint8), png])
        return compressed(0, f"{kind}; compressedDepth png", data)

    for depth in (
        raw_image(np.array([[0, 2500]], np.uint16), "16UC1"),
        raw_image(np.array([[np.nan, 2.5]], np.float32), "32FC1"),
        transported("16UC1", (0, 0), (0, 2500)),
        transported("32FC1", (10100, -1009), (0, 3031)),
    ):
        np.testing.assert_allclose(decode_depth(depth), [[0, 2.5]], rtol=1e-6)


def test_depth_through_jpeg_is_refused():
    with pytest.raises(InputError, match="JPEG"):
        decode_depth(compressed(0, "16UC1; jpeg compressed", cv2.imencode(".jpg", GREY)[1]))


def test_calibration_is_beside_the_image():
    assert camera_info_beside("/front/image_raw/compressed") == "/front/camera_info"
    assert camera_info_beside("image") == "camera_info"
