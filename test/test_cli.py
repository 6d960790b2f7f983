import hashlib
import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

from samples import DEMO_BAG, at, f1, frame, noise, room, with_carton
from terdnet_ros.config import Config, read_settings, validated
from terdnet_ros.images import write_image
from terdnet_ros.inputs.writing import RouteBag
from terdnet_ros.models.catalogue import find_weights

FURNISHED, TRUTH = with_carton(room())


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pairs(tmp_path):
    files = {"t0/a b.JPG": room(), "t1/a b.png": FURNISHED, "mask/a b.png": TRUTH // 255}
    for name, image in files.items():
        write_image(tmp_path / "pairs" / name, image)
    return tmp_path / "pairs"


def read(path):
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


def test_detect_two_files(terdnet, pairs):
    status, printed = terdnet(
        "detect", pairs / "t0/a b.JPG", pairs / "t1/a b.png", "--out", "m.png"
    )
    assert (status, "Running terdnet-dino on" in printed) == (0, True)
    assert set(np.unique(read("m.png"))) == {0, 255}
    assert f1(read("m.png"), TRUTH) > 80
    assert read("m.valid.png").all()


def test_detect_folders_names_what_it_could_not_compare(terdnet, pairs, tmp_path):
    for name, image in {"t0/dark": room(), "t1/dark": room() * 0, "t1/alone": room()}.items():
        write_image(pairs / f"{name}.png", image)
    (pairs / "t1" / ".DS_Store").write_bytes(b"\0")
    status, printed = terdnet("detect", pairs / "t0", pairs / "t1", "--out", "out")
    assert status == 0
    assert "dark.png were not compared: the image is black" in printed
    assert "alone.png has no partner" in printed
    written = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert written == ["a b.png", "a b.valid.png", "dark.valid.png"]
    assert not read("out/dark.valid.png").any()


def test_detect_never_overwrites_its_input(terdnet, pairs):
    status, printed = terdnet("detect", pairs / "t0", pairs / "t1", "--out", pairs / "t1")
    assert (status, "would overwrite" in printed) == (1, True)


def test_eval_scores_labelled_pairs(terdnet, pairs):
    status, printed = terdnet("eval", pairs.parent, "--json")
    scores, _ = json.JSONDecoder().raw_decode(printed)
    assert (status, scores["pairs"]["images"], scores["pairs"]["compared"]) == (0, 1, 100)
    assert scores["pairs"]["f1"] > 80


def test_eval_shows_the_worst_pairs_and_keeps_their_names_text(terdnet, pairs, tmp_path):
    wrong = {"t0": room(), "t1": room(), "mask": TRUTH}
    for folder, image in wrong.items():
        write_image(pairs / folder / "<i>.png", image)
    assert terdnet("eval", pairs, "--out", "run", "--worst", 1, "--model", "terdnet-fast")[0] == 0
    page = (tmp_path / "run" / "gallery.html").read_text()
    assert ("&lt;i&gt;.png" in page, "a b.png" in page, page.count("<img")) == (True, False, 3)
    assert json.loads((tmp_path / "run" / "scores.json").read_text())["."]["images"] == 2


def test_map_a_bag_then_patrol_it(terdnet, tmp_path):
    with RouteBag(tmp_path / "bag") as bag:
        bag.add(frame(0, image=room(), seconds=1))
        bag.add(frame(0.05, image=FURNISHED, seconds=11))
        bag.add(frame(1.5, seconds=12))
    assert terdnet("map", "build", "bag", "--map", "map", "--end", 5)[0] == 0
    assert "1 keyframes" in terdnet("map", "info", "--map", "map")[1]
    assert terdnet("patrol", "bag", "--map", "map", "--out", "run", "--start", 5)[0] == 0
    lines = (tmp_path / "run" / "frames.jsonl").read_text().splitlines()
    assert [json.loads(line)["status"] for line in lines] == ["compared", "no keyframe"]
    assert f1(read(f"run/masks/{at(11)}.png"), TRUTH) > 80
    assert validated(Config, read_settings(tmp_path / "run" / "config.yaml")).mode == "detect"
    digest = hashlib.sha256(find_weights(Config().model).read_bytes()).hexdigest()
    assert f"weights_sha256: {digest}" in (tmp_path / "run" / "config.yaml").read_text()
    (tmp_path / "config.yaml").write_text("# mine")
    assert "config.yaml of its own" in terdnet("patrol", "bag", "--map", "map", "--out", ".")[1]


def test_a_bag_without_a_usable_frame_fails(terdnet, tmp_path):
    with RouteBag(tmp_path / "bag") as bag:
        bag.add(frame(image=noise() * 0))
    status, printed = terdnet("map", "build", "bag")
    assert (status, "the image is black" in printed) == (1, True)


def test_options_override_the_config_file(terdnet, tmp_path):
    (tmp_path / "scd.yaml").write_text("map_path: from_file")
    assert "no map in from_file" in terdnet("map", "info", "--config", "scd.yaml")[1]
    assert "no map in [red]" in terdnet("map", "info", "--config", "scd.yaml", "--map", "[red]")[1]


def test_the_command_starts_without_ros_or_torch():
    code = "import sys, terdnet_ros.cli.app; print({'rclpy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("map build BAG --start inf", "no image between"),
        ("map build BAG --keyframe-distance 1e-300", "keyframe_distance"),
        ("map build notes.txt", "give its folder"),
        ("map build BAG --map notes.txt", "Cannot open the map"),
        ("patrol BAG --out run --truth ~nobody-here", "no truth"),
        ("export --out onnx --model ~nobody-here", "No trained model"),
        ("import notes.txt --out weights", "not a torch checkpoint"),
    ],
)
def test_a_users_mistake_is_a_message(terdnet, tmp_path, monkeypatch, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("hi")
    status, printed = terdnet(*(DEMO_BAG if word == "BAG" else word for word in arguments.split()))
    assert (status, complaint in printed) == (1, True)


def test_a_missing_library_is_explained():
    code = "import sys; sys.modules['typer'] = None; import terdnet_ros.cli.main as m; m.main()"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ended.returncode, "Activate the Python environment" in ended.stderr) == (1, True)
