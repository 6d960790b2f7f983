"""The misalignment test, from the command and through its nodes over DDS."""

import json
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sensor_msgs.msg import Image

from rig import isolate_dds, node_command, running
from samples import DEMO_BAG, frame, noise, room, with_carton
from terdnet_ros.config import validated
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.robustness import Table, Trial
from terdnet_ros.evaluation.robustness_cases import (
    KINDS,
    Case,
    Perturbation,
    RobustnessConfig,
    load_cases,
)
from terdnet_ros.frames import Change, Result, Status
from terdnet_ros.images import write_image
from terdnet_ros.inputs.writing import RouteBag
from terdnet_ros.ros.robustness_node import NAMESPACE, subject_nodes


def rows_in(folder):
    rows = json.loads((folder / "robustness.json").read_text())
    assert all(list(row) == ["kind", "pixels", "aligned", "f1", "retention"] for row in rows)
    return {(row["kind"], row["pixels"], row["aligned"]): row for row in rows}


@given(st.sampled_from(KINDS), st.integers(1, 300), st.integers(0, 1000))
def test_every_corner_moves_by_the_magnitude_of_1024(kind, pixels, seed):
    corners = np.array([[0, 0, 1], [512, 0, 1], [512, 256, 1], [0, 256, 1]])
    moved = corners @ Perturbation(kind, pixels).homography((512, 256), seed).T
    steps = (moved[:, :2] / moved[:, 2:] - corners[:, :2]) * (2, 4)
    assert np.linalg.norm(steps, axis=1) == pytest.approx([pixels] * 4, abs=0.01)


@pytest.mark.parametrize("typed", ["25,50", "25 50", "[25, 50]", "25, 50,", [25, 50]])
def test_magnitudes_are_read_as_people_type_them(typed):
    assert validated(RobustnessConfig, {"pixels": typed}).pixels == (25, 50)


@pytest.mark.parametrize("typed", ["", "0", "-5", "9000", "many"])
def test_a_bad_magnitude_is_named(typed):
    with pytest.raises(InputError, match="pixels"):
        validated(RobustnessConfig, {"pixels": typed})


def scores_of(change, truth):
    """F1 by perturbation, for a patrol that always gives one answer."""
    case, table = Case("set", frame(), frame(), truth), Table()
    subjects = {True: lambda _: Result(0, Status.COMPARED, change=change)}
    table.add(case, Trial(subjects, [200]).run(case))
    return {row.kind: row.f1 for row in table.rows()}


def test_a_flag_outside_the_overlap_is_a_false_alarm_and_a_miss_there_is_none():
    everything = np.full((48, 64), 255, np.uint8)
    remaining = Perturbation("translation", 200).apply(noise(), seed=0)[1]
    assert scores_of(Change(everything, everything, ()), everything > 0)["translation"] < 95
    inside = Change(everything * remaining, everything, ())
    assert scores_of(inside, everything > 0)["translation"] == 100


def test_without_labels_silence_agrees_with_silence_but_a_refusal_does_not():
    nothing = np.zeros((48, 64), np.uint8)
    assert set(scores_of(Change(nothing, ~nothing, ()), None).values()) == {100}
    assert set(scores_of(None, None).values()) == {0}


def test_a_bag_that_never_returns_needs_a_map(tmp_path):
    with RouteBag(tmp_path / "bag") as bag:
        bag.add(frame())
    with pytest.raises(InputError, match="Give the map"):
        list(load_cases(RobustnessConfig(dataset=tmp_path / "bag")))


def test_a_users_map_is_only_read_and_no_labels_are_needed(tmp_path, terdnet):
    for name, image in {"first": room(), "second": with_carton(room())[0]}.items():
        with RouteBag(tmp_path / name) as bag:
            bag.add(frame(image=image))
    own, out = tmp_path / "map", tmp_path / "out"
    terdnet("map", "build", tmp_path / "first", "--map", own)
    before = {path: path.read_bytes() for path in own.iterdir()}
    options = ["--map", own, "--out", out, "--pixels", 60]
    assert terdnet("robustness", tmp_path / "second", *options)[0] == 0
    assert {path: path.read_bytes() for path in own.iterdir()} == before
    assert rows_in(out)["none", 0, True]["f1"] == 100
    assert "unperturbed mask" in (out / "table.md").read_text()


def test_labelled_pairs_are_scored_and_too_little_retention_fails(tmp_path, terdnet):
    furnished, truth = with_carton(room())
    for name, image in {"t0": room(), "t1": furnished, "mask": truth}.items():
        write_image(tmp_path / "pairs" / name / "a.png", image)
    options = ["--out", tmp_path, "--pixels", 100, "--min-retention", 1.5]
    status, printed = terdnet("robustness", tmp_path / "pairs", *options)
    assert (status, "less than min_retention" in printed) == (1, True)
    rows = rows_in(tmp_path)
    assert all(rows[kind, 100, True]["retention"] > 0.9 for kind in KINDS)
    assert rows["translation", 100, False]["f1"] < rows["translation", 100, True]["f1"]
    assert all((tmp_path / name).stat().st_size for name in ("curves.png", "grid.png", "sets.csv"))


def test_the_scenarios_nodes_score_the_demo_as_the_command_does(tmp_path, terdnet):
    isolate_dds()
    settings = {"dataset": DEMO_BAG, "cases": 1, "pixels": 100, "min_retention": 0.5}
    with ExitStack() as stack:
        for name, own in subject_nodes(RobustnessConfig(), tmp_path).items():
            command = [*node_command(**own), "-r", f"__ns:=/{NAMESPACE}/{name}"]
            rig = stack.enter_context(running(command))
        rig.listen(f"/{NAMESPACE}/t0", Image, latched=True)
        command = node_command("robustness_node", **settings, out=tmp_path / "live")
        scenario = stack.enter_context(subprocess.Popen(command))
        stack.callback(scenario.kill)
        rig.wait(lambda: scenario.poll() is not None, timeout=300)
    assert scenario.returncode == 0
    assert len({bytes(view.data) for view in rig.heard[f"/{NAMESPACE}/t0"]}) == 3
    terdnet("robustness", DEMO_BAG, "--cases", 1, "--pixels", 100, "--out", tmp_path / "offline")
    live, offline = rows_in(tmp_path / "live"), rows_in(tmp_path / "offline")
    assert [row["f1"] for row in live.values()] == pytest.approx(
        [row["f1"] for row in offline.values()], abs=1
    )
