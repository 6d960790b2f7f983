"""What robots really send. Each test runs on the live node, and again from a bag."""

from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from itertools import count

import cv2
import numpy as np
import pytest

from samples import (
    as_semi_planar,
    as_thermal,
    as_uyvy,
    at,
    f1,
    pose,
    pose_message,
    raw_image,
    room,
    with_carton,
)
from terdnet_ros.config import Config
from terdnet_ros.frames import Camera, Frame
from terdnet_ros.inputs.messages import decode_image
from terdnet_ros.inputs.writing import CAMERA_FRAME, CAMERA_INFO, camera_info, compressed, transform
from terdnet_ros.patrol import Patrol
from ways import Live, Recorded

RAW, PACKED, DEPTH = "/camera/image_raw", "/camera/image_raw/compressed", "/camera/depth"
LENS = Camera(640, 480, np.array([[500.0, 0, 319.5], [0, 500, 239.5], [0, 0, 1]]))
ROOM = room()
CARTON, TRUTH = with_carton(ROOM)
GREY = cv2.cvtColor(CARTON, cv2.COLOR_RGB2GRAY)
_clock = count(1000, 100)


@pytest.fixture(scope="module", params=[Live, Recorded], ids=["live", "bag"])
def way(request, tmp_path_factory):
    """With a map of the room, seen from the origin."""
    folder = tmp_path_factory.mktemp("way")
    with Patrol(Config(map_path=folder / "map", mode="map")) as patrol:
        patrol.process(Frame(0, ROOM, pose(), LENS))
    settings = {"map_path": folder / "map", "mode": "detect", "model": "terdnet-fast"}
    with closing(request.param(folder, settings)) as chosen:
        yield chosen


def tf(seconds, where=None, **rotation):
    message = transform(at(seconds), "map", CAMERA_FRAME, pose() if where is None else where)
    for axis, value in rotation.items():
        setattr(message.transforms[0].transform.rotation, axis, value)
    return "/tf", message


def info(lens=LENS):
    return CAMERA_INFO, camera_info(0, lens)


def image(seconds, pixels=CARTON, encoding="rgb8", **fields):
    return RAW, raw_image(pixels, encoding, seconds, **fields)


def step(*content, seconds=None, where=None, lens=LENS, **fields):
    """An image with its pose and calibration, long after the last one."""
    seconds = next(_clock) if seconds is None else seconds
    return [info(lens), tf(seconds, where), image(seconds, *content, **fields)]


def packed(data, kind="jpeg"):
    seconds = next(_clock)
    return [info(), tf(seconds), (PACKED, compressed(at(seconds), kind, data))]


def encoded(suffix, pixels):
    return cv2.imencode(suffix, pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].ravel()


def statuses(outcomes):
    return [outcome.status for outcome in outcomes]


def finds_the_carton(outcome, truth=TRUTH):
    return outcome.status == "compared" and f1(outcome.mask, truth) > 85


def test_channel_order_alpha_and_padded_rows_give_the_same_mask(way):
    opaque = np.full_like(GREY, 255)
    plain, *others = way.feed(
        [
            step(),
            step(CARTON[..., ::-1], "bgr8"),
            step(np.dstack([CARTON, opaque]), "rgba8"),
            step(np.dstack([CARTON[..., ::-1], opaque]), "bgra8", padding=1),
            step(padding=4),
        ]
    )
    assert finds_the_carton(plain)
    np.testing.assert_equal([other.mask for other in others], [plain.mask] * 4)


def test_a_grey_camera_on_a_colour_map_in_either_byte_order(way):
    deep = GREY.astype("<u2") * 257
    plain, *changed, unchanged = way.feed(
        [
            step(np.dstack([GREY] * 3)),
            step(GREY, "mono8"),
            step(deep, "mono16"),
            step((deep - deep % 256).astype(">u2"), "mono16"),
            step(cv2.cvtColor(ROOM, cv2.COLOR_RGB2GRAY), "mono8"),
        ]
    )
    assert plain.mask[TRUTH > 0].any()
    assert min(f1(outcome.mask, plain.mask) for outcome in changed) > 95
    assert not unchanged.mask.any()


def test_bayer_and_yuv_lose_only_what_they_cannot_hold(way):
    mosaic = CARTON[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = CARTON[::2, ::2, 0], CARTON[1::2, 1::2, 2]
    uyvy = as_uyvy(CARTON)
    steps = [
        step(mosaic, "bayer_rggb8"),
        step(uyvy, "yuv422"),
        step(uyvy[..., ::-1], "yuv422_yuy2"),
    ]
    plain, *others = way.feed([step(), *steps])
    assert min(f1(other.mask, plain.mask) for other in others) > 90


def test_semi_planar_yuv_gives_a_mask_of_the_images_size(way):
    steps = [step(as_semi_planar(CARTON, name), name, height=480) for name in ("nv12", "nv21")]
    assert all(map(finds_the_carton, way.feed(steps)))


def test_a_thermal_camera_with_dead_pixels_finds_the_carton_on_a_warmer_day(way, tmp_path):
    quiet = as_thermal(ROOM)
    with Patrol(Config(map_path=tmp_path, mode="map")) as patrol:
        patrol.process(Frame(0, decode_image(raw_image(quiet, "mono16")), pose(), LENS))
    later = np.array([quiet, as_thermal(CARTON)]) + 700
    later[:, ::97, ::89] = 65535
    same, changed = way.feed([step(pixels, "mono16") for pixels in later], map_path=tmp_path)
    assert not same.mask.any()
    assert f1(changed.mask, TRUTH) > 50  # In grey, parts of it are as bright as the wall.


def test_a_malformed_image_is_dropped_with_its_reason_and_the_run_goes_on(way):
    faults = {
        "unknown encoding 'h264'": step(CARTON, "h264"),
        "too few": step(height=481),
        "0x0": step(width=0, height=0),
        "80 megapixels": step(width=10_000, height=10_000),
    }
    *dropped, last = way.feed([*faults.values(), step()])
    assert statuses(dropped) == ["unusable image"] * 4
    assert all(reason in outcome.detail for reason, outcome in zip(faults, dropped, strict=True))
    assert finds_the_carton(last)


def test_a_black_saturated_or_blurred_frame_is_never_a_change(way):
    blurred = cv2.GaussianBlur(CARTON, (0, 0), 25)
    outcomes = way.feed([step(CARTON * 0), step(CARTON | 255), step(blurred)])
    assert [(o.status, o.mask) for o in outcomes] == [("unusable image", None)] * 3


def test_calibration_for_another_size_is_rescaled_and_said_once(way):
    outcomes = way.feed([step(CARTON[::2, ::2]), step(CARTON[::2, ::2])])
    assert all(finds_the_carton(outcome, TRUTH[::2, ::2]) for outcome in outcomes)
    assert way.said.count("(320, 240); it is rescaled") == 1


def test_calibration_of_zeros_is_done_without_and_said_once(way):
    blank = replace(LENS, K=np.zeros((3, 3)))
    assert all(map(finds_the_carton, way.feed([step(lens=blank), step(lens=blank)])))
    assert way.said.count("no usable CameraInfo") == 1


def test_another_aspect_ratio_is_handled_through_k(way):
    wide = Camera(640, 360, LENS.K - [[0, 0, 0], [0, 0, 60], [0, 0, 0]])
    cropped = step(CARTON[60:420])
    roi = cropped[0][1].roi
    roi.y_offset, roi.width, roi.height = 60, 640, 360
    by_k, by_roi = way.feed([step(CARTON[60:420], lens=wide), cropped])
    assert finds_the_carton(by_k, TRUTH[60:420])
    np.testing.assert_array_equal(by_roi.mask, by_k.mask)


def test_lens_distortion_that_the_map_lacks_is_no_change(way):
    lens = replace(LENS, distortion_model="plumb_bob", distortion=(0.25, 0, 0, 0, 0))
    pixels = np.dstack(np.meshgrid(np.arange(640.0), np.arange(480.0))).reshape(-1, 1, 2)
    places = cv2.undistortPoints(pixels, LENS.K, np.array(lens.distortion), P=LENS.K)
    bent = cv2.remap(ROOM, np.float32(places.reshape(480, 640, 2)), None, cv2.INTER_LINEAR)
    (outcome,) = way.feed([step(bent, lens=lens)])
    assert (outcome.status, outcome.mask.any()) == ("compared", False)


def test_tf_that_comes_after_its_image_is_waited_for(way):
    now = next(_clock)
    steps = [[info(), tf(now - 0.25, pose(-0.1)), image(now), tf(now + 0.25, pose(0.1))]]
    assert finds_the_carton(*way.feed(steps))


def test_a_relocalisation_is_not_interpolated_across(way):
    now = next(_clock)
    before = [tf(now - 0.3, pose(-1)), tf(now - 0.1, pose(-1))]
    (outcome,) = way.feed([[info(), *before, image(now), tf(now + 0.1, pose(1))]])
    assert (outcome.status, "jumped by 2.0 m" in outcome.detail) == ("no pose", True)


def chain(seconds, correction, odometry=None):
    """map to odom, and odom to the camera."""
    odometry = np.linalg.inv(correction) if odometry is None else odometry
    links = (("map", "odom", correction), ("odom", CAMERA_FRAME, odometry))
    return [("/tf", transform(at(seconds), *link)) for link in links]


def test_a_slow_localiser_may_correct_the_heading_far_from_odoms_origin(way):
    now, far = next(_clock), pose(60)
    before, moving = chain(now - 1, pose(-60), far), chain(now, pose(), far)[1]
    after = chain(now + 1, pose(yaw=1) @ pose(-60), far)[0]
    assert finds_the_carton(*way.feed([[info(), *before, after, moving, image(now)]]))


def test_two_publishers_of_one_link_are_named(way):
    now = next(_clock)
    flipping = [tf(now + tenth / 10, pose(0.3 * (tenth % 2))) for tenth in range(-8, 2)]
    (outcome,) = way.feed([[info(), *flipping, image(now)]])
    assert (outcome.status, "has two publishers" in outcome.detail) == ("no pose", True)


def test_a_quaternion_is_normalised_if_it_has_a_meaning(way):
    times = {next(_clock): w for w in (3.0, 0.0, np.nan)}
    outcomes = way.feed([[info(), tf(now, w=w), image(now)] for now, w in times.items()])
    assert statuses(outcomes) == ["compared", "no pose", "no pose"]


def test_frame_ids_may_have_a_leading_slash(way):
    slashed = step()
    link = slashed[1][1].transforms[0]
    link.header.frame_id, link.child_frame_id = "/map", f"/{CAMERA_FRAME}"
    assert finds_the_carton(*way.feed([slashed]))


def test_the_same_spot_facing_the_other_way_is_no_match(way):
    assert statuses(way.feed([step(room(20)[::-1], where=pose(yaw=180))])) == ["no keyframe"]


def test_a_map_of_a_site_that_looks_alike_is_said_and_raises_no_event(way, tmp_path):
    with Patrol(Config(map_path=tmp_path, mode="map")) as patrol:
        for i in range(8):
            patrol.process(Frame(0, room(i), pose(0.5 * i), LENS))
    now = next(_clock)
    steps = [step(room(20 + i)[::-1], seconds=now + i, where=pose(0.5 * i + 0.2)) for i in range(8)]
    outcomes = way.feed(steps, map_path=tmp_path)
    # Later on, these made-up poses are named instead, since the images do not move with them.
    assert all("another site" in outcome.detail for outcome in outcomes[3:6])
    assert not any(outcome.events for outcome in outcomes)


def test_looped_repeated_and_zero_stamps_are_compared_and_confirm_nothing(way, tmp_path):
    steps = [step(seconds=seconds) for seconds in (10, 11, 1, 1, 1, 0, 0)]
    outcomes = way.feed(steps, events_path=tmp_path / "events")
    assert all(finds_the_carton(outcome) and not outcome.events for outcome in outcomes)
    assert ["stamps do not advance" in o.detail for o in outcomes[3:6]] == [False, True, False]
    assert "stamps do not advance" in way.said


def test_tf_in_a_namespace(way):
    steps = [[(topic.replace("/tf", "/robot1/tf"), content) for topic, content in step()]]
    assert finds_the_carton(*way.feed(steps, tf_topic="/robot1/tf"))


def test_calibration_that_is_sent_once_is_kept(way):
    way.close()
    assert all(map(finds_the_carton, way.feed([step(), step()[1:], step()[1:]])))
    assert "CameraInfo;" not in way.said


def test_jpeg_and_png_are_decoded_without_calibration_and_a_cut_off_one_is_dropped(way):
    jpeg, png = encoded(".jpg", CARTON), encoded(".png", CARTON)
    steps = [packed(jpeg[: len(jpeg) // 2]), packed(jpeg), packed(png, "png")]
    steps.append(packed(np.arange(99, dtype=np.uint8), "h264"))
    cut_off, *whole, video = way.feed([messages[1:] for messages in steps], image_topic=PACKED)
    assert "video is not supported" in video.detail
    assert (cut_off.status, "cut off" in cut_off.detail) == ("unusable image", True)
    assert all(map(finds_the_carton, whole))
    assert way.said.count("no usable CameraInfo") == 1


def test_slow_poses_are_interpolated_and_a_parked_robots_silence_is_no_pose(way):
    def odometry(seconds, x):
        return "/odom", pose_message("Odometry", seconds, pose(x), child=CAMERA_FRAME)

    steps = [[info(), odometry(1, -0.2), image(1.25), odometry(1.5, 0.2)], [image(9)]]
    located, silent = way.feed(steps, pose_topic="/odom")
    assert finds_the_carton(located)
    assert (silent.status, "7.50 s older" in silent.detail) == ("no pose", True)


def test_depth_with_holes_is_used_and_depth_through_jpeg_is_refused(way):
    if isinstance(way, Live) and not find_spec("message_filters"):
        pytest.skip("needs ROS 2's message_filters")

    def with_depth(make):
        seconds = next(_clock)
        return [(DEPTH, make(seconds)), *step(seconds=seconds)]

    def raw(pixels, encoding):
        return with_depth(lambda seconds: raw_image(pixels, encoding, seconds))

    def transported(kind, *data):
        return with_depth(lambda seconds: compressed(at(seconds), kind, np.concatenate(data)))

    millimetres, metres = np.full((480, 640), 3000, np.uint16), np.full((480, 640), 3, np.float32)
    millimetres[:50], metres[:50] = 0, np.nan
    outcomes = way.feed([raw(millimetres, "16UC1"), raw(metres, "32FC1")], depth_topic=DEPTH)
    assert "Depth is not used" not in way.said
    png = np.zeros(12, np.uint8), encoded(".png", millimetres)
    steps = [
        transported("16UC1; compressedDepth png", *png),
        transported("16UC1; jpeg compressed", encoded(".jpg", GREY)),
    ]
    assert all(map(finds_the_carton, outcomes + way.feed(steps, depth_topic=DEPTH)))
    assert way.said.count("JPEG destroys it") == 1
    stopping = [steps[0], step(), step(), transported("16UC1; compressedDepth png", *png)]
    assert all(map(finds_the_carton, way.feed(stopping, depth_topic=DEPTH)))
    assert way.said.count("They are taken without depth") == 1
