"""Videos and folders of photos."""

import json
import math
from dataclasses import replace

import av
import pytest

from stage import BOX, Card, cleared, drive, lap, raised, shot
from terdnet_ros.config import Config
from terdnet_ros.errors import MapError
from terdnet_ros.frames import Frame, Located, Status
from terdnet_ros.images import write_image
from terdnet_ros.inputs.recording import open_recording
from terdnet_ros.inputs.writing import event_message, result_message, serialised

pytestmark = pytest.mark.usefixtures("colour_engine")


def walk(number, cards=()):
    return [
        Frame(shot(0, 100 * number + i / 5).stamp, shot(0.08 * i, 0, cards).image)
        for i in range(24)
    ]


def filmed(path, frames, **options):
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream("mpeg4", 5, width=320, height=240, bit_rate=2_000_000)
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame.image)))
        file.mux(stream.encode())
    return path


def photographed(path, frames):
    for number, frame in enumerate(frames):
        write_image(path / f"IMG_{number}.jpg", frame.image)
    return path


@pytest.mark.parametrize("saved", [filmed, photographed])
def test_two_commands_give_one_event_with_its_time_and_no_position(terdnet, tmp_path, saved):
    first, second = (saved(tmp_path / f"lap {n}.mp4", walk(0, [BOX] * n)) for n in (0, 1))
    status, printed = terdnet("map", "build", first)
    assert (status, "has 6 keyframes" in printed) == (0, True), printed
    assert "has 6 keyframes" in terdnet("map", "build", first)[1]
    assert terdnet("patrol", second, "--out", tmp_path / "out")[0] == 0
    lines = (tmp_path / "out" / "frames.jsonl").read_text().splitlines()
    assert [json.loads(line, parse_constant=pytest.fail)["status"] for line in lines] == [
        "compared"
    ] * 24
    (event,) = json.loads((tmp_path / "out" / "events.json").read_text())
    assert (event["kind"], event["located"], event["position"], event["first_seen"]) == (
        "appeared",
        "unknown",
        None,
        0,
    )
    page = (tmp_path / "out" / "report.html").read_text()
    assert ("time in the mapping lap" in page, "position is unknown" in page) == (True, True)
    assert terdnet("map", "accept", 1, "--run", tmp_path / "out")[0] == 0
    assert terdnet("patrol", second, "--out", tmp_path / "out")[0] == 0
    assert json.loads((tmp_path / "out" / "events.json").read_text()) == []


def test_an_event_without_poses_is_raised_once_and_clears():
    drive(walk(0), "map", use_pose=False)
    results = drive(walk(1, [BOX]), use_pose=False)
    (event,) = raised(results)
    assert (event.located, math.isnan(event.position[0])) == (Located.UNKNOWN, True)
    assert serialised(event_message(event, "map")) and serialised(result_message(results[0], "", 0))
    again = drive(walk(2, [BOX]), use_pose=False)
    assert (raised(again), again[5].in_view) == ([], (1,))
    assert [own.id for own in cleared(drive(walk(3), use_pose=False))] == [1]


def test_a_small_thing_that_a_large_one_covers_for_a_while_is_an_event_of_its_own():
    def lap_past(cards, start):
        return [
            replace(shot(0.08 * i, start + i / 5, cards), pose=None, camera=None, depth=None)
            for i in range(34)
        ]

    drive(lap_past([], 0), "map", use_pose=False)
    near, far = Card(0.2, 1.5, 1, 0.6), Card(0.9, 3.9, 1, 0.3, (20, 20, 250))
    events = raised(drive(lap_past([near, far], 100), use_pose=False))
    assert sorted(event.region.width > 50 for event in events) == [False, True]


def test_mode_auto_records_a_first_lap_and_compares_the_next():
    results = drive([*walk(0), *walk(1, [BOX])], "auto", use_pose=False)
    assert {result.status for result in results[24:]} == {Status.COMPARED}
    assert len(raised(results)) == 1


def test_a_map_with_poses_serves_a_lap_without_but_takes_no_keyframe_from_it():
    drive(lap(0), "map")
    assert len(raised(drive(walk(1, [BOX]), use_pose=False))) == 1
    with pytest.raises(MapError, match="has poses"):
        drive(walk(2), "map", use_pose=False)
    assert "use_pose" in drive(walk(3)[:1])[0].detail


def test_photos_of_separate_places_are_stills():
    def photos(number, cards):
        return [replace(shot(x, 100 * number + x / 10, cards), pose=None) for x in (0.6, 6, 12)]

    drive(photos(0, []), "map", use_pose=False)
    assert len(raised(drive(photos(1, [BOX]), use_pose=False))) == 1


@pytest.mark.parametrize("content", [b"", b"no video", b"#EXTM3U\n#EXTINF:1,\nother.mp4\n", "half"])
def test_a_file_that_is_no_whole_video_is_named(terdnet, tmp_path, content):
    whole = filmed(tmp_path / "other.mp4", walk(0)).read_bytes()
    (path := tmp_path / "lap.mp4").write_bytes(
        whole[: len(whole) // 2] if content == "half" else content
    )
    status, printed = terdnet("map", "build", path)
    assert (status, "lap.mp4" in printed, "damaged" in printed) == (1, True, True), printed


def test_of_a_video_that_was_cut_off_all_before_the_damage_is_used(tmp_path, caplog):
    whole = (path := filmed(tmp_path / "lap.mp4", walk(0), movflags="faststart")).read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    with open_recording(path, Config()) as recording:
        frames = [frame for frame in recording.frames if isinstance(frame, Frame)]
    assert (3 < len(frames) < 24, "cut off" in caplog.text) == (True, True)
