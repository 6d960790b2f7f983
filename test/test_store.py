import sqlite3
from contextlib import closing
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samples import CAMERA, ROOT, frame, noise, pose, poses, room
from terdnet_ros.errors import MapError
from terdnet_ros.frames import Frame
from terdnet_ros.mapping.store import FILE_NAME, KeyframeStore


def writer(folder):
    return closing(KeyframeStore(Path(folder), write_in_frame="map"))


def reader(folder):
    return closing(KeyframeStore(Path(folder)))


def tamper(folder, statement):
    with closing(sqlite3.connect(folder / FILE_NAME)) as db, db:
        db.execute(statement)


@given(st.lists(st.tuples(st.integers(-(2**62), 2**62), poses), max_size=4))
def test_stamps_and_poses_come_back_exactly(keyframes):
    with TemporaryDirectory() as folder:
        with writer(folder) as store:
            ids = [store.add(Frame(stamp, noise(), matrix)) for stamp, matrix in keyframes]
        with reader(folder) as store:
            found_ids, found_poses = store.poses()
            assert found_ids == ids
            assert found_poses.tolist() == [matrix.tolist() for _, matrix in keyframes]
            assert [store.load(i).stamp for i in ids] == [stamp for stamp, _ in keyframes]


def test_image_calibration_and_depth_come_back(tmp_path):
    depth = np.array([[0, 1.2344, 80]], np.float32)
    with writer(tmp_path / "a map?é#") as store:
        loaded = store.load(store.add(Frame(1, room(), pose(), CAMERA, depth)))
    assert np.abs(loaded.image.astype(int) - room()).mean() < 1.5
    np.testing.assert_array_equal(loaded.camera.K, CAMERA.K)
    np.testing.assert_allclose(loaded.depth, [[0, 1.234, 0]])


@pytest.mark.parametrize("fixture", ["map_format_1", "map_format_2_with_checksums"])
def test_a_stored_map_opens_whole(tmp_path, fixture):
    with reader(copytree(ROOT / "test" / "fixtures" / fixture, tmp_path / "map")) as store:
        assert (store.map_frame, store.poses()[0]) == ("map", [1, 2])
        full, bare = store.load(1), store.load(2)
    np.testing.assert_allclose(full.pose, pose(1.5, 30))
    np.testing.assert_allclose(full.image.mean((0, 1)), (200, 100, 50), atol=2)
    assert (full.stamp, full.camera.K[0, 0], full.depth.max()) == (7, 500, 2.5)
    assert (bare.camera, bare.depth) == (None, None)


def test_a_second_writer_is_refused_but_a_reader_is_not(tmp_path):
    with writer(tmp_path) as store:
        store.add(frame())
        with pytest.raises(MapError, match="Another process"):
            writer(tmp_path)
        with reader(tmp_path) as other:
            assert len(other) == 1


def test_reading_a_missing_map_creates_nothing(tmp_path):
    with pytest.raises(MapError, match="no map in"):
        reader(tmp_path / "absent")
    assert not (tmp_path / "absent").exists()


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [("PRAGMA user_version = 99", "upgrade"), ("PRAGMA application_id = 1", "not a terdnet_ros")],
)
def test_a_newer_or_foreign_file_is_refused_untouched(tmp_path, statement, complaint):
    with writer(tmp_path):
        tamper(tmp_path, statement)
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(MapError, match=complaint):
        writer(tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == before


def test_a_damaged_keyframe_is_named_and_the_others_load(tmp_path):
    with writer(tmp_path) as store:
        damaged, whole = store.add(frame()), store.add(frame(1))
        tamper(tmp_path, f"UPDATE pixels SET image = x'0102' WHERE id = {damaged}")
        with pytest.raises(MapError, match=f"keyframe {damaged}"):
            store.load(damaged)
        assert store.load(whole).pose[0, 3] == 1


def test_a_stored_map_that_was_realigned_opens_in_its_new_frame():
    with (
        reader(ROOT / "test/fixtures/map_format_3") as old,
        reader(ROOT / "test/fixtures/map_format_4") as new,
    ):
        x, y, _ = old.poses()[1][0, :3, 3]
        np.testing.assert_allclose(new.poses()[1][0, :2, 3], (1 - y, 2 + x))
