from contextlib import closing

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from samples import f1, frame, room, with_carton
from terdnet_ros.config import ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.evaluation.laps import record
from terdnet_ros.inputs.writing import RouteBag
from terdnet_ros.mapping.keyframe_map import KeyframeMap
from terdnet_ros.models.catalogue import read_spec, shipped_weights
from terdnet_ros.training.adaptation import (
    MAX_RECALL_LOSS,
    THRESHOLDS,
    Rates,
    SitePairs,
    choose_threshold,
    is_better,
    paste_objects,
)
from terdnet_ros.training.places import IGNORE
from terdnet_ros.training.recipe import AdaptConfig

FAST = ("--model", "terdnet-fast")
PLACES = range(32)


def under_beacon(image):
    """A site's own nuisance: a warning lamp throws a pattern on the floor."""
    glow = np.zeros_like(image)
    for radius in (20, 45, 70):
        cv2.ellipse(glow, (480, 400), (2 * radius, radius), 0, 0, 360, (200, 120, 0), 12)
    return cv2.add(image, glow)


def lap(folder, look):
    with RouteBag(folder) as bag:
        for place in PLACES:
            bag.add(frame(3 * place, image=look(room(place)), seconds=1 + place))
    return folder


@pytest.fixture
def site(tmp_path):
    return record(tmp_path / "map", (frame(3 * place, image=room(place)) for place in PLACES))


def test_an_unchanged_lap_silences_a_sites_false_alarm_but_not_a_carton(terdnet, site, tmp_path):
    out, bag = tmp_path / "site.safetensors", lap(tmp_path / "lap", under_beacon)
    stored = (site / "map.sqlite3").read_bytes()
    status, printed = terdnet("adapt", "--map", site, "--unchanged", bag, "--out", out, *FAST)
    assert (status, "Wrote" in printed) == (0, True), printed
    assert (site / "map.sqlite3").read_bytes() == stored

    default, adapted = (Detector(ModelConfig(model=str(name))) for name in (FAST[1], out))
    before, after = (d.detect(room(5), under_beacon(room(5))) for d in (default, adapted))
    assert after.changed_fraction < before.changed_fraction / 2
    furnished, truth = with_carton(under_beacon(room(5)), x=100)
    assert f1(adapted.detect(room(5), furnished).mask, truth) > 80


def test_without_a_gain_the_model_stays_as_it_was(terdnet, site, tmp_path):
    out, bag = tmp_path / "site.safetensors", lap(tmp_path / "lap", lambda image: image)
    arguments = ("--map", site, "--unchanged", bag, "--out", out, "--minutes", 0.1)
    status, printed = terdnet("adapt", *arguments, *FAST)
    assert (status, "no gain" in printed) == (0, True), printed
    shipped = shipped_weights()[FAST[1]]
    assert read_spec(out) == read_spec(shipped)
    torch.testing.assert_close(load_file(out), load_file(shipped), atol=0, rtol=0)
    assert "exists" in terdnet("adapt", *arguments, *FAST)[1]


def test_ignored_pixels_are_not_learnt_from(terdnet, site):
    terdnet("map", "ignore", "--map", site, "--rectangle", 0.5, 0, 1, 1)
    config = AdaptConfig(map_path=site, mode="detect")
    with closing(KeyframeMap(config)) as keyframes:
        pairs = SitePairs(keyframes, config, lambda image: cv2.resize(image, (160, 120)))
        (pair,) = pairs.from_lap([frame(0, image=under_beacon(room(0)))])
    scene = paste_objects(np.random.default_rng(0), pair, [room()])
    for visit in (1, 2):
        is_ignored = scene.label(0, visit) == IGNORE
        assert is_ignored[:, 81:].all() and not is_ignored[5:-5, 5:75].any()


def test_a_map_alone_is_enough(terdnet, tmp_path):
    views = (frame(0.2 * i, image=np.roll(room(), -10 * i, axis=1)) for i in range(12))
    out, site = tmp_path / "site.safetensors", record(tmp_path / "map", views)
    status, printed = terdnet("adapt", "--map", site, "--out", out, "--minutes", 0.1, *FAST)
    assert (status, "recall of pasted objects" in printed) == (0, True), printed
    assert read_spec(out).architecture == read_spec(shipped_weights()[FAST[1]]).architecture


def test_keyframes_that_do_not_overlap_are_explained(terdnet, tmp_path):
    site = record(tmp_path / "map", (frame(10 * place, image=room(place)) for place in PLACES))
    status, printed = terdnet("adapt", "--map", site, "--out", tmp_path / "site.safetensors", *FAST)
    assert (status, "Only 0 frames" in printed) == (1, True)
    assert not (tmp_path / "site.safetensors").exists()


@given(st.floats(0, 50), st.floats(0.1, 100), st.floats(0, 1))
def test_the_threshold_meets_the_rate_unless_recall_forbids(noise, fall, wanted):
    def rates_at(threshold):
        return Rates(noise * (1 - threshold) ** 3, 0, 100 - fall * threshold)

    earlier = rates_at(0.6).recall
    threshold = choose_threshold(rates_at, 0.6, earlier, wanted)
    assert threshold >= 0.6
    assert rates_at(threshold).recall >= earlier - MAX_RECALL_LOSS
    lower, _, *higher = THRESHOLDS[THRESHOLDS.index(threshold) - 1 :]
    could_rise = higher and rates_at(higher[0]).recall > earlier - 0.99
    assert rates_at(threshold).false_alarms <= wanted or not could_rise
    assert threshold == 0.6 or rates_at(lower).false_alarms > wanted


def test_silence_that_costs_recall_is_not_better():
    before = Rates(1.0, 50, 90)
    assert is_better(Rates(0.1, 5, 88.5), before)
    assert not is_better(Rates(0, 0, 87), before)
    assert not is_better(Rates(1.1, 5, 99), before)
