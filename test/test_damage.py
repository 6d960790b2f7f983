"""Kills, full disks and damaged files lose nothing that was acknowledged, and are named."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from samples import ROOT, frame, room
from stage import BOX, drive, lap, patrol, raised
from terdnet_ros.config import Config
from terdnet_ros.errors import MapError
from terdnet_ros.files import replacing
from terdnet_ros.frames import Status
from terdnet_ros.mapping.store import FILE_NAME, KeyframeStore
from terdnet_ros.runtime.cache import cache_folder, forget_features, mark_used


def tamper(statement, *values):
    with closing(sqlite3.connect(Config().map_path / FILE_NAME)) as db, db:
        return db.execute(statement, values).fetchall()


def test_two_hundred_kills_lose_no_acknowledged_keyframe_or_event():
    command = [sys.executable, ROOT / "tools" / "kill_trial.py"]
    assert "Nothing was lost in 200 kills" in subprocess.check_output(command, text=True)


def test_a_full_disk_is_named_and_recording_goes_on_once_there_is_room():
    with patrol("map") as route:
        route.process(frame(0))
        route.map.store.db.rows("PRAGMA max_page_count = 1")
        with pytest.raises(MapError, match="disk is full"):
            route.process(frame(1, image=room()))
        route.map.store.db.rows("PRAGMA max_page_count = 100000")
        assert route.process(frame(1, image=room())).match.keyframe_id == 2
    assert tamper("SELECT id FROM pixels") == [(1,), (2,)]


def test_a_read_only_map_says_so_and_still_serves_with_its_events(monkeypatch, terdnet):
    drive(lap(0), "map")
    drive(lap(1, [BOX]))
    before = {path: path.read_bytes() for path in Config().map_path.iterdir()}
    monkeypatch.setattr("os.access", lambda *_: False)  # Root may write anywhere.
    with pytest.raises(MapError, match=r"read-only.*mode detect"):
        patrol("auto")
    assert "read-only" in terdnet("map", "accept", 1)[1]
    again = drive(lap(2, [BOX]))
    assert (raised(again), again[-1].in_view) == ([], (1,))
    assert before == {path: path.read_bytes() for path in Config().map_path.iterdir()}


@pytest.mark.parametrize(
    "damage",
    [
        lambda jpeg: jpeg[:2000] + bytes([jpeg[2000] ^ 4]) + jpeg[2001:],
        lambda jpeg: jpeg[: len(jpeg) // 2],
        lambda _: b"",
        lambda _: 7,
    ],
    ids=["a flipped bit", "cut off", "empty", "a number"],
)
def test_a_damaged_picture_is_named_once_and_is_never_a_change(damage, caplog):
    drive(lap(0)[:1], "map")
    tamper("UPDATE pixels SET image = ?", damage(tamper("SELECT image FROM pixels")[0][0]))
    assert {result.status for result in drive(lap(1)[:2])} == {Status.NO_KEYFRAME}
    assert caplog.text.count("prune --keyframe 1") == 1


@pytest.mark.parametrize(
    "assignment",
    ["pose = x'00'", f"pose = x'{'ff' * 128}'", "pose = 'x'", "camera = '{}'", "camera = '[1'"],
    ids=["short pose", "NaN pose", "text as pose", "empty camera", "broken camera"],
)
def test_a_damaged_pose_or_calibration_costs_only_its_keyframe(assignment, caplog):
    drive(lap(0)[:3], "map")
    tamper(f"UPDATE keyframes SET {assignment} WHERE id = 2")
    (result,) = drive(lap(1)[1:2])
    assert (result.status, result.match.keyframe_id in (1, 3)) == (Status.COMPARED, True)
    assert "keyframe" in caplog.text


@pytest.mark.parametrize("kept", [0.001, 0.5])
def test_a_map_that_was_copied_in_part_is_named_and_left_alone(terdnet, kept):
    drive(lap(0), "map")
    file = Config().map_path / FILE_NAME
    file.write_bytes(part := file.read_bytes()[: int(kept * file.stat().st_size)])
    status, printed = terdnet("map", "prune", "--purge")
    assert (status, str(file) in printed, file.read_bytes()) == (1, True, part)


def test_a_pose_that_is_no_rigid_transform_is_never_recorded():
    assert drive([frame(float("nan"))], "map")[0].status is Status.NO_POSE


def test_a_trigger_in_a_map_is_not_run():
    drive(lap(0)[:1], "map")
    tamper("CREATE TRIGGER wipe AFTER INSERT ON keyframes BEGIN DELETE FROM pixels; END")
    with pytest.raises(MapError, match="not authorized"):
        drive(lap(0), "map")
    with closing(KeyframeStore(Config().map_path)) as store:
        assert store.load(1).image.any()


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    (path := tmp_path / "weights").write_text("earlier")
    with pytest.raises(OSError, match="full"), replacing(path) as file:
        file.write(b"half")
        raise OSError("full")
    assert [(p, p.read_text()) for p in tmp_path.iterdir()] == [(path, "earlier")]


def test_a_cache_in_a_folder_of_the_users_removes_only_its_own_files(empty_cache):
    own = [cache_folder(name) / f"{n:032x}.npz" for name in ("models", "features") for n in (1, 2)]
    theirs = [path.with_name("thesis.npz") for path in own[::2]]
    for path in (*theirs, *own):
        path.touch()
    mark_used(own[1], kept=1)
    forget_features()
    assert len({*empty_cache.glob("*/*")} - {*theirs}) == 1
    assert all(path.exists() for path in theirs)
