from dataclasses import replace
from shutil import copy

import numpy as np
import pytest
from rosbags.convert import convert

from samples import DEMO_BAG, at, frame, noise, pose, pose_message, raw_image
from terdnet_ros.config import Config
from terdnet_ros.errors import InputError
from terdnet_ros.frames import Frame, Status
from terdnet_ros.sources.bag import Bag
from terdnet_ros.sources.bag_frames import bag_frames
from terdnet_ros.sources.bag_topics import with_topics_of
from terdnet_ros.sources.route_bag import CAMERA_FRAME, DEPTH, IMAGE, MOUNT, RouteBag, transform


def frames_of(path, start=0, end=None, **settings):
    with Bag(path) as bag:
        return list(bag_frames(bag, with_topics_of(bag, Config(**settings)), start, end))


@pytest.fixture
def route(tmp_path):
    with RouteBag(tmp_path / "route") as bag:
        for second in range(1, 11):
            bag.add(replace(frame(second / 10, seconds=second), depth=np.ones((48, 64))))
    return tmp_path / "route"


def test_the_demos_topics_are_found_and_it_is_small():
    with Bag(DEMO_BAG) as bag:
        config = with_topics_of(bag, Config())
    assert (config.image_topic, config.depth_topic, config.pose_topic) == (IMAGE, DEPTH, "")
    assert sum(path.stat().st_size for path in DEMO_BAG.iterdir()) < 5e6


@pytest.mark.parametrize("form", ["folder", "bare mcap", "ros1", "sqlite3 with zstd"])
def test_every_storage_gives_the_same_frames(route, tmp_path, form):
    path = {"folder": route, "ros1": tmp_path / "copy.bag"}.get(form, tmp_path / "copy")
    if form == "bare mcap":
        path = path.with_suffix(".mcap")
        copy(route / "route.mcap", path)
    elif form != "folder":
        zstd = None if form == "ros1" else "zstd"
        convert([route], path, "sqlite3", 8, zstd, "message", None, None, (), (), (), ())
    frames = frames_of(path)
    assert [f.pose[0, 3] for f in frames] == pytest.approx(np.arange(1, 11) / 10)
    assert all(f.depth.mean() == 1 for f in frames)


def test_a_part_of_a_bag_still_has_its_static_tf(route):
    frames = frames_of(route, start=5, end=7)
    assert [(type(f), f.stamp) for f in frames] == [(Frame, at(6)), (Frame, at(7))]


def test_an_image_waits_for_a_late_pose_but_not_for_ever(tmp_path):
    with RouteBag(tmp_path / "bag") as bag:
        bag.write("/tf_static", at(1), transform(0, "base_link", CAMERA_FRAME, MOUNT))
        bag.write("/odom", at(1), pose_message("Odometry", 1, pose(0)))
        bag.write("cam/image", at(1.25), raw_image(noise(), seconds=1.25))
        bag.write("/odom", at(1.55), pose_message("Odometry", 1.5, pose(0.2)))
        bag.write("cam/image", at(3), raw_image(noise(), seconds=3))
    located, lost = frames_of(tmp_path / "bag")
    np.testing.assert_allclose(located.pose, pose(0.1) @ MOUNT, atol=1e-9)
    assert lost.status is Status.NO_POSE


@pytest.mark.parametrize(
    ("topics", "complaint"),
    [
        ([], "no camera images. It holds: /tf "),
        (["/left", "/right"], "--image-topic from: /left, /right"),
        (["/left"], f"no TF that links the camera's frame '{CAMERA_FRAME}'"),
    ],
)
def test_a_bag_that_cannot_serve_says_what_it_lacks(tmp_path, topics, complaint):
    with RouteBag(tmp_path / "bag") as bag:
        bag.write("/tf", 1, transform(1, "map", "base_link", pose()))
        for topic in topics:
            bag.write(topic, 1, raw_image(noise()))
    with pytest.raises(InputError, match=complaint):
        frames_of(tmp_path / "bag")


def test_a_misspelt_topic_lists_the_choices(route):
    with pytest.raises(InputError, match=f"no image_topic '/cam'.*{IMAGE}"):
        frames_of(route, image_topic="/cam")


def test_a_file_that_is_no_bag_is_named(tmp_path):
    (tmp_path / "notes.mcap").write_text("hello")
    with pytest.raises(InputError, match=r"Cannot read the bag .*notes"):
        Bag(tmp_path / "notes.mcap")
