import time

from terdnet_ros.timing import stage, timed


def test_a_stage_within_another_is_counted_once(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", iter([0, 1, 4, 10]).__next__)
    with timed() as seconds, stage("events"), stage("encode"):
        pass
    monkeypatch.undo()
    assert (seconds["events"], seconds["encode"], sum(seconds.values())) == (7, 3, 10)
