import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from shutil import copy, copytree

import numpy as np
import pytest
from rosbags.convert import convert

from samples import DEMO_BAG, at, frame, noise, pose, pose_message, raw_image
from terdnet_ros.config import Config
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.robustness_cases import RobustnessConfig, load_cases
from terdnet_ros.frames import Frame, Status
from terdnet_ros.images import write_image
from terdnet_ros.inputs.bag import Bag
from terdnet_ros.inputs.bag_topics import resolve_topics
from terdnet_ros.inputs.recording import bag_frames
from terdnet_ros.inputs.writing import CAMERA_FRAME, DEPTH, IMAGE, MOUNT, RouteBag, transform


def frames_of(path, start=0, end=None, **settings):
    with Bag(path) as bag:
        return list(bag_frames(bag, resolve_topics(bag, Config(**settings)), start, end))


@pytest.fixture
def route(tmp_path):
    with RouteBag(tmp_path / "route") as bag:
        for second in range(1, 11):
            bag.add(replace(frame(second / 10, seconds=second), depth=np.ones((48, 64))))
    return tmp_path / "route"


def test_the_demos_topics_are_found_and_it_is_small():
    with Bag(DEMO_BAG) as bag:
        config = resolve_topics(bag, Config())
    assert (config.image_topic, config.depth_topic, config.pose_topic) == (IMAGE, DEPTH, "")
    assert sum(path.stat().st_size for path in DEMO_BAG.iterdir()) < 5e6


def converted(route, path, storage="sqlite3", compression=None, mode="message"):
    convert([route], path, storage, 8, compression, mode, None, None, (), (), (), ())
    return path


def file_in(folder):
    return next(path for path in folder.iterdir() if path.name != "metadata.yaml")


def without_definitions(route, path):
    with closing(sqlite3.connect(file_in(converted(route, path)))) as db, db:
        db.execute("DELETE FROM message_definitions")
    return path


def with_a_garbled_definition(route, path):
    with closing(sqlite3.connect(file_in(converted(route, path)))) as db, db:
        db.execute("UPDATE message_definitions SET encoded_message_definition = 'import os ('")
    return path


def with_other_metadata(route, path):
    """As when another tool, or another distribution's `reindex`, wrote it."""
    file = converted(route, path) / "metadata.yaml"
    text = file.read_text()
    assert "depth: 1" in text
    file.write_text(
        re.sub(r"message_count: 10\b", "message_count: 0", text).replace("depth: 1", "depth: 7")
    )
    return path


def with_a_copy_beside(route, path):
    copy(file_in(converted(route, path)), path / "backup.db3")
    return path


def split(route, path):
    """In two files, whose names sort the wrong way, and with no metadata.yaml."""
    path.mkdir()
    for name, is_early in (("part_9.mcap", True), ("part_10.mcap", False)):
        with Bag(route) as whole, RouteBag(path.with_name(name)) as part:
            for topic, time, message in whole.messages(whole.types):
                if (time < at(5)) == is_early:
                    part.write(topic, time, message)
        file_in(path.with_name(name)).rename(path / name)
    return path


def split_for_ros1(route, path):
    for part in sorted(split(route, path).iterdir()):
        converted(part, part.with_suffix(".bag"))
        part.unlink()
    return path


FORMS = {
    "folder": lambda route, _: route,
    "bare mcap": lambda route, path: Path(copy(file_in(route), path.with_suffix(".mcap"))),
    "bare db3": lambda route, path: file_in(converted(route, path)),
    "ROS 1": lambda route, path: converted(route, path.with_suffix(".bag")),
    "zstd by message": lambda route, path: converted(route, path, compression="zstd"),
    "zstd by message, bare": lambda route, path: file_in(
        converted(route, path, compression="zstd")
    ),
    "zstd by file": lambda route, path: converted(route, path, "mcap", "zstd", "file"),
    "zstd by file, bare": lambda r, path: file_in(converted(r, path, "mcap", "zstd", "file")),
    "no definitions": without_definitions,
    "a garbled definition": with_a_garbled_definition,
    "other QoS and counts in its metadata": with_other_metadata,
    "a copy beside it": with_a_copy_beside,
    "split": split,
    "ROS 1, split": split_for_ros1,
    "odd name": lambda route, path: converted(route, path).rename(path.with_name("lap #2? é%20")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_storage_gives_the_same_frames(route, tmp_path, form):
    frames = frames_of(FORMS[form](route, tmp_path / "copy"))
    assert [f.pose[0, 3] for f in frames] == pytest.approx(np.arange(1, 11) / 10)
    assert all(f.depth.mean() == 1 for f in frames)


def test_the_misalignment_test_reads_a_split_ros1_bag_but_prefers_pairs_beside_it(route, tmp_path):
    config = RobustnessConfig(dataset=split_for_ros1(route, tmp_path / "copy"))
    with pytest.raises(InputError, match="a bag that passes some place twice"):
        load_cases(config)
    for visit in ("t0", "t1"):
        write_image(config.dataset / visit / "door.png", noise())
    assert len(list(load_cases(config))) == 1


@pytest.mark.parametrize("padding", [0, 4096], ids=["cut", "cut and padded with zeros"])
@pytest.mark.parametrize("storage", ["mcap", "sqlite3", "ros1"])
def test_a_bag_cut_off_by_power_loss_gives_what_was_written(tmp_path, caplog, storage, padding):
    with RouteBag(tmp_path / "whole") as bag:
        for second in range(1, 21):
            bag.add(frame(second / 10, image=noise(second, (640, 480)), seconds=second))
    if storage == "ros1":
        file = converted(tmp_path / "whole", tmp_path / "a.bag")
        path = file = file.rename(tmp_path / "a.bag.active")
    else:
        file = file_in(path := converted(tmp_path / "whole", tmp_path / "cut", storage))
        (path / "metadata.yaml").unlink()
    file.write_bytes(rest := file.read_bytes()[: file.stat().st_size * 2 // 3] + bytes(padding))
    places = [f.pose[0, 3] for f in frames_of(path) if isinstance(f, Frame)]
    assert 10 <= len(places) < 20
    assert places == pytest.approx(np.arange(1, len(places) + 1) / 10)
    assert ("cut off" in caplog.text, file.read_bytes()) == (True, rest)


def test_messages_that_are_only_in_sqlites_log_are_read(route, tmp_path):
    with closing(sqlite3.connect(file_in(converted(route, tmp_path / "live")))) as db:
        late = db.execute("SELECT * FROM messages WHERE timestamp > ?", [at(5)]).fetchall()
        db.executescript(f"DELETE FROM messages WHERE timestamp > {at(5)}; PRAGMA journal_mode=WAL")
        with db:
            db.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", late)
        copytree(tmp_path / "live", tmp_path / "at the power cut")
    assert len(frames_of(tmp_path / "at the power cut")) == 10


def test_an_empty_last_file_is_left_out(route, caplog):
    (route / "metadata.yaml").unlink()
    (route / "route_1.mcap").touch()
    assert (len(frames_of(route)), "route_1.mcap is left out" in caplog.text) == (10, True)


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


def test_tf_is_found_in_a_namespace_and_two_robots_ask_for_a_choice(tmp_path):
    def fleet(*names):
        with RouteBag(path := tmp_path / "_".join(names)) as bag:
            bag.write("/tf", 1, transform(1, "map", "dock", pose()))
            for x, name in enumerate(names, start=1):
                bag.write(f"/{name}/tf_static", 1, transform(0, "base_link", CAMERA_FRAME, MOUNT))
                bag.write(f"/{name}/tf", at(1), transform(at(1), "map", "base_link", pose(x)))
                amcl = pose_message("PoseWithCovarianceStamped", 1, pose())
                amcl.pose.covariance[0] = x**2
                bag.write(f"/{name}/amcl_pose", at(1), amcl)
            bag.write("/image", at(1.01), raw_image(noise()))
        return path

    np.testing.assert_allclose(frames_of(fleet("a"))[0].pose, pose(1) @ MOUNT, atol=1e-9)
    with pytest.raises(InputError, match="--tf-topic from: /a/tf, /b/tf"):
        frames_of(both := fleet("a", "b"))
    (chosen,) = frames_of(both, tf_topic="/b/tf")
    assert (chosen.pose[0, 3], chosen.pose_sigma) == pytest.approx((2.1, 2))


def test_a_misspelt_topic_lists_the_choices(route):
    with pytest.raises(InputError, match=f"no image_topic '/cam'.*{IMAGE}"):
        frames_of(route, image_topic="/cam")


def test_a_file_that_is_no_bag_is_named(tmp_path):
    (tmp_path / "notes.mcap").write_text("hello")
    with pytest.raises(InputError, match=r"Cannot read the bag .*notes"):
        Bag(tmp_path / "notes.mcap")
