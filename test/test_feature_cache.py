import shutil
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from samples import frame, noise
from stage import BOX, ColourEngine, drive, lap, patrol
from terdnet_ros.config import Config
from terdnet_ros.editing import open_editor
from terdnet_ros.mapping.features import KeyframeFeatures
from terdnet_ros.mapping.keyframe_map import KeyframeMap

IMAGE = np.random.default_rng(0).integers(256, size=(120, 160, 3), dtype=np.uint8)
ENTRY = IMAGE.size * 2 + 300  # Bytes, about.


@pytest.fixture
def encoded(monkeypatch, empty_cache):
    """Every image that passes the encoder."""
    images, encode = [], ColourEngine.encode
    monkeypatch.setattr(ColourEngine, "encode", lambda e, i, **_: images.append(i) or encode(e, i))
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


def test_loading_ahead_stops_where_the_cache_is_full(encoded):
    drive(lap(0), "map")
    with patrol(feature_cache=3 * ENTRY / 1e9) as route:
        route.load_ahead()
    assert len(encoded) == 3


def test_the_masks_are_the_same_with_the_cache_empty_full_or_off(encoded):
    drive(lap(0), "map")
    runs = []
    for gigabytes in (2, 2, 0):
        with patrol(feature_cache=gigabytes) as route:
            runs.append([route.process(frame).change.mask for frame in lap(1, [BOX])[:4]])
    assert np.any(runs[0]) and np.array_equal(runs[0], runs[1]) and np.array_equal(runs[0], runs[2])


def test_a_purge_leaves_no_features_behind(encoded, empty_cache):
    drive(lap(0), "map")
    with patrol() as route:
        route.load_ahead()
    assert files(empty_cache)
    with open_editor(Config()) as editor:
        editor.purge()
    assert not files(empty_cache)


def load(engine=None, gigabytes=1, ids=(1,)):
    """With nothing in memory."""
    with closing(KeyframeMap(Config(mode="detect"))) as keyframes:
        features = KeyframeFeatures(keyframes, engine or ColourEngine(), gigabytes)
        return [features.load(own, IMAGE)[1] for own in ids]


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:5000], lambda b: b[:5000] + bytes(4096) + b[9096:]]
)
def test_a_damaged_file_is_encoded_again(encoded, empty_cache, damage):
    drive([frame()], "map")
    expected, (path,) = load(), files(empty_cache)
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        np.testing.assert_equal(load(), expected)
    assert len(encoded) == 2


def test_another_model_does_not_get_these_features(encoded):
    drive([frame()], "map")
    other = ColourEngine()
    other.identity = "other"
    for engine in (None, other, None):
        load(engine)
    assert len(encoded) == 2


def test_the_cache_keeps_to_its_limit_and_still_serves_a_longer_loop(encoded, empty_cache):
    drive([frame(x, image=noise(x)) for x in range(50)], "map")
    for _ in range(2):
        load(gigabytes=40 * ENTRY / 1e9, ids=range(1, 51))
        assert sum(path.stat().st_size for path in files(empty_cache)) <= 40 * ENTRY
    assert 50 < len(encoded) < 90


def test_the_cache_leaves_the_last_of_the_disk_to_the_map(encoded, empty_cache, monkeypatch):
    drive([frame()], "map")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5e8))
    assert np.any(load())
    assert not files(empty_cache)
