import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from stage import BOX, ColourEngine, drive, lap, patrol
from terdnet_ros.config import Config
from terdnet_ros.runtime.feature_cache import FeatureCache
from terdnet_ros.upkeep.operations import purge

IMAGE = np.random.default_rng(0).integers(256, size=(120, 160, 3), dtype=np.uint8)
ENTRY = IMAGE.size * 2 + 300  # Bytes, about.


@pytest.fixture
def encoded(monkeypatch, empty_cache):
    """Every image that passes the encoder."""
    images, encode = [], ColourEngine.encode
    monkeypatch.setattr(ColourEngine, "encode", lambda e, i, **_: images.append(i) or encode(e, i))
    monkeypatch.setattr("terdnet_ros.lookahead._FIRST_PAUSE", 0.05)
    monkeypatch.setattr("terdnet_ros.lookahead._SHORTEST_PAUSE", 0.05)
    return images


def files(cache):
    return list((cache / "features").glob("*"))


def test_no_frame_encodes_a_keyframe_that_was_loaded_ahead_in_any_run(encoded):
    drive(lap(0), "map")
    frames = lap(1)
    with patrol() as first:
        first.load_ahead()
        assert len(encoded) == len(first.map)
    encoded.clear()
    with patrol() as second:
        second.load_ahead()
        assert all(second.process(frame).change for frame in frames)
    assert len(encoded) == len(frames)


def test_keyframes_are_encoded_while_they_are_recorded(encoded):
    with patrol("auto") as route:
        for frame in lap(0):
            route.process(frame)
        route.load_ahead()
        assert len(encoded) == len(route.map) > 1


def test_in_a_map_too_large_for_the_cache_those_ahead_come_first(encoded, empty_cache):
    drive(lap(0), "map")
    with patrol(feature_cache=3 * ENTRY / 1e9) as route:
        place = route.process(lap(1)[3]).match.keyframe_id
        route.load_ahead()
        ahead = ColourEngine().shrink(route.map.store.image_of(place + 1))
        assert any(np.array_equal(image, ahead) for image in encoded)
        assert len(encoded) < len(route.map)


def test_the_masks_are_the_same_with_the_cache_empty_full_or_off(encoded):
    drive(lap(0), "map")
    runs = []
    for gigabytes in (2, 2, 0):
        with patrol(feature_cache=gigabytes) as route:
            runs.append([route.process(frame).change.mask for frame in lap(1, [BOX])[:4]])
    assert np.any(runs[0]) and np.array_equal(runs[0], runs[1]) and np.array_equal(runs[0], runs[2])


def test_a_fault_while_loading_ahead_is_reported_and_blocks_nothing(encoded, monkeypatch, caplog):
    drive(lap(0), "map")
    monkeypatch.setattr(ColourEngine, "encode", lambda *_, **__: 1 / 0)
    with patrol() as route:
        route.load_ahead()
    assert "no longer encoded ahead" in caplog.text


def test_a_purge_leaves_no_features_behind(encoded, empty_cache):
    drive(lap(0), "map")
    with patrol() as route:
        route.load_ahead()
    assert files(empty_cache)
    purge(Config())
    assert not files(empty_cache)


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:5000], lambda b: b[:5000] + bytes(4096) + b[9096:]]
)
def test_a_damaged_file_is_encoded_again(encoded, empty_cache, damage):
    cache = FeatureCache(ColourEngine(), 1)
    expected = cache.encoded(b"keyframe", IMAGE)[1]
    (path,) = files(empty_cache)
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        np.testing.assert_array_equal(cache.encoded(b"keyframe", IMAGE)[1], expected)
    assert len(encoded) == 2


def test_another_model_does_not_get_these_features(encoded):
    other = ColourEngine()
    other.identity = "other"
    for engine in (ColourEngine(), other, ColourEngine()):
        FeatureCache(engine, 1).encoded(b"keyframe", IMAGE)
    assert len(encoded) == 2


def test_the_cache_keeps_to_its_limit_and_still_serves_a_longer_loop(encoded, empty_cache):
    cache = FeatureCache(ColourEngine(), 40 * ENTRY / 1e9)
    for number in [*range(50)] * 2:
        cache.encoded(bytes([number]), IMAGE)
        assert sum(path.stat().st_size for path in files(empty_cache)) <= cache.limit
    assert len(encoded) < 90


def test_the_cache_leaves_the_last_of_the_disk_to_the_map(encoded, empty_cache, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5e8))
    assert FeatureCache(ColourEngine(), 1).encoded(b"keyframe", IMAGE)[1].any()
    assert not files(empty_cache)
