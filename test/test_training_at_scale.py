import json
import subprocess
import sys
import time

import pytest
import torch
import yaml
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import trees
from samples import ROOT

TERDNET = [sys.executable, str(ROOT / "scripts" / "terdnet")]
NARROW = {"radius": 1, "projected": 2, "fused": 8, "hidden": 4, "upsampler": [8, 4, 4, 4]}
RECIPE = {
    "architecture": {
        "encoder": "dinov2-s-half",
        "iterations": 2,
        "normalise_features": True,
        **NARROW,
    },
    "input_size": [64, 32],
    "flips": True,
    "epochs": 4,
    "learning_rate": 0.003,
    "feature_dropout": 0.1,
    "appearance_dropout": 0.1,
    "twin_share": 0.3,
    "dice_weight": 0.1,
    "mixed_precision": False,
    "checkpoint_steps": 4,
}


def arguments(folder, name, data=None, **changes):
    (folder / "recipe.yaml").write_text(yaml.safe_dump(RECIPE | changes))
    pairs = data or trees.pcd(folder / "pairs")
    options = ["--recipe", folder / "recipe.yaml", "--out", folder / name, "--device", "cpu"]
    return [str(part) for part in ("train", pairs, *options)]


@pytest.mark.parametrize("made_up", [False, True])
def test_two_processes_learn_what_one_does(tmp_path, terdnet, data, made_up):
    own = {"data": data, "scenes": 20, "validation_scenes": 2, "steps": 8} if made_up else {}
    own["settled_share"] = 1  # On a CPU, batch norms that learn would see one process's share.
    assert terdnet(*arguments(tmp_path, "one", **own))[0] == 0
    assert terdnet(*arguments(tmp_path, "other", seed=1, **own))[0] == 0
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        command = [*torchrun, *loopback, *TERDNET, *arguments(tmp_path, "two", **own)]
        printed = subprocess.check_output(command, text=True, timeout=300)
    assert printed.count("pooled F1") == 1
    one, two, other = (load_file(tmp_path / name) for name in ("one", "two", "other"))
    torch.testing.assert_close(two, one, atol=1e-3, rtol=1e-3)
    assert (other["readout.0.weight"] - one["readout.0.weight"]).abs().max() > 0.05


def test_a_killed_run_resumes_to_the_same_weights_and_leaves_logs_and_pictures(tmp_path, terdnet):
    assert terdnet(*arguments(tmp_path, "whole", epochs=40))[0] == 0
    work, command = tmp_path / "cut.work", arguments(tmp_path, "cut", epochs=40)
    with subprocess.Popen([*TERDNET, *command]) as process:
        while process.poll() is None and not (work / "checkpoint.pt").exists():
            time.sleep(0.005)
        process.kill()
    status, printed = terdnet(*command)
    assert status == 0 and "Resuming after step" in printed
    torch.testing.assert_close(*(load_file(tmp_path / n) for n in ("cut", "whole")), atol=0, rtol=0)
    logs = EventAccumulator(str(tmp_path / "whole.work" / "logs")).Reload()
    assert [event.step for event in logs.Scalars("training/loss")] == list(range(1, 91))
    assert logs.Scalars("validation/pooled_f1")[-1].value > 60
    assert logs.Tags()["images"] and list((work / "samples").glob("*.jpg"))


def test_the_feature_cache_keeps_to_its_limit_and_changes_nothing(tmp_path, terdnet):
    for name, gigabytes in (("all", 1), ("some", 1e-4), ("none", 0)):
        assert terdnet(*arguments(tmp_path, name, feature_cache=gigabytes))[0] == 0
        torch.testing.assert_close(
            load_file(tmp_path / name), load_file(tmp_path / "all"), atol=0, rtol=0
        )
    counts = [
        len(list(tmp_path.glob(f"{name}.work/features/*"))) for name in ("all", "some", "none")
    ]
    assert counts[0] > 10 > counts[1] > counts[2] == 0


@pytest.mark.usefixtures("toy_encoders")
def test_a_table_is_trained_once_for_each_fold_and_printed_beside_the_papers(tmp_path, terdnet):
    for name in ("TSUNAMI", "GSV"):
        trees.pcd(tmp_path / "pcd" / name, [0, 1, 2, 3])
    recipe = RECIPE | {"epochs": 1, "benchmark": "tsunami", "fold": 0}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    options = (tmp_path / "pcd", "--recipe", tmp_path / "recipe.yaml", "--out", tmp_path / "out")
    status, printed = terdnet("ablate", "main,gru", *options)
    assert status == 0 and "the paper's" in printed and "F1 89.5 on tsunami" in printed
    lines = json.loads((tmp_path / "out" / "table.json").read_text())
    assert [(line["set"], line["paper"]) for line in lines] == [
        ("TSUNAMI", f1) for f1 in (89.5, 79.5, 81.9, 83.4)
    ]
    assert all(line["scores"]["images"] == 4 for line in lines)
    assert lines[0]["weights"] == lines[3]["weights"]
    assert len(list((tmp_path / "out").glob("*.safetensors"))) == 3 * 2
    assert "Training" not in terdnet("ablate", "gru", *options)[1]
    assert "choose from main, encoder" in terdnet("ablate", "scope", *options)[1]


def test_a_table_is_never_scored_on_its_training_pairs(tmp_path, terdnet):
    status, printed = terdnet(
        "ablate", "gru", trees.folders(tmp_path, "abc"), "--out", tmp_path / "out"
    )
    assert status == 1 and "no test split" in printed
