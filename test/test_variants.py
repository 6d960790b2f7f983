"""Every named network, at toy size."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import trees
from samples import ROOT, noise
from stage import lap
from terdnet_ros.config import Config, ModelConfig, read_settings, validated
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.datasets import labelled_sets
from terdnet_ros.models.catalogue import names, spec_named
from terdnet_ros.models.weights import build, learnt_tensors, load_model, save_weights
from terdnet_ros.patrol import Patrol
from terdnet_ros.runtime.export import export
from terdnet_ros.runtime.loading import load_engine
from terdnet_ros.training.ablation import TABLES
from terdnet_ros.training.distributed import ProcessGroup
from terdnet_ros.training.optimiser import Optimiser
from terdnet_ros.training.recipe import Recipe
from terdnet_ros.training.trainer import Trainer

NARROW = {"projected": 2, "fused": 8, "hidden": 4, "upsampler": (8, 4, 4, 4), "tuning_size": 2}
ALONE = ProcessGroup(torch.device("cpu"))


def toy(name, **changes):
    shape = spec_named(name).architecture.model_dump()
    if shape["network"] == "terdnet":
        shape |= NARROW | {"kept_channels": min(shape["kept_channels"], 8)}
    side = 56 if shape["encoder"] in ("dinov2-s", "dinov2-b") else 64
    values = {"input_size": (side, side), "steps": 1, "batch": 2, "mixed_precision": False}
    return Recipe(architecture=shape, learning_rate=0.01, twin_share=0, **values | changes)


def scores(model, size):
    t0, t1 = (torch.from_numpy(noise(seed, size))[None] for seed in (0, 1))
    return model.compare(model.encode(t0, keyframe=True), model.encode(t1))[0].detach().numpy()


@pytest.mark.usefixtures("toy_encoders")
@pytest.mark.parametrize("name", names())
def test_it_takes_a_step_and_comes_back_from_its_weights_file(name, tmp_path):
    recipe, file = toy(name), tmp_path / "toy.safetensors"
    trainer = Trainer(recipe, tmp_path / "work", ALONE)
    first = {key: tensor.clone() for key, tensor in learnt_tensors(trainer.model).items()}
    trainer.run(labelled_sets(trees.folders(tmp_path / "pairs", "abc")), file)
    stored = load_file(file)
    moved = {key for key, tensor in first.items() if (stored[key] - tensor).abs().max() > 1e-3}
    assert any(key.endswith("weight") and not key.startswith("encoder.") for key in moved)
    assert any(key.startswith("encoder.") for key in moved) == (
        recipe.architecture.tuning != "frozen"
    )
    loaded, size = load_model(str(file)), recipe.input_size
    assert loaded.spec.architecture == recipe.architecture
    np.testing.assert_allclose(scores(loaded, size), scores(trainer.model.eval(), size), atol=0.02)
    file.unlink()


@pytest.mark.usefixtures("toy_encoders")
@pytest.mark.parametrize(
    "name",
    ["resnet18", "mae-b", "vpt-tuning", "lora-tuning", "global-fusion", "local-fusion", "no-gru"],
)
def test_its_onnx_export_gives_torchs_scores(name, tmp_path):
    spec = toy(f"terdnet-{name}").spec
    save_weights(tmp_path / "toy.safetensors", spec, learnt_tensors(build(spec)))
    model = load_model(str(tmp_path / "toy.safetensors"))
    expected = scores(model, spec.input_size)
    export(model, tmp_path, name, int8=False)
    engine = load_engine(ModelConfig(model=str(tmp_path), device="cpu"))
    found = engine.compare(*(engine.encode(noise(seed, spec.input_size)) for seed in (0, 1)))
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.fixture(scope="module")
def drtanet(tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("drtanet") / "drtanet.safetensors"
    spec = Recipe(architecture="drtanet", working_pixels=128 * 64).spec
    model = build(spec, pretrained=False)
    for _ in range(20):  # For its batch norms.
        scores(model, (128, 64))
    save_weights(path, spec, learnt_tensors(model))
    return str(path)


@pytest.mark.parametrize("runtime", ["auto", "torch"])
def test_dr_tanet_runs_with_each_visits_own_encoder(drtanet, runtime):
    precision = "float32" if runtime == "torch" else "auto"
    engine = load_engine(
        ModelConfig(model=drtanet, device="cpu", runtime=runtime, precision=precision)
    )
    t0, t1 = (noise(seed, (128, 64)) for seed in (0, 1))
    found = engine.compare(engine.encode(t0, keyframe=True), engine.encode(t1))
    np.testing.assert_allclose(found, scores(load_model(drtanet), (128, 64)), atol=1e-3)
    assert found.std() > 0.01 and "float32" in engine.description


def test_dr_tanet_patrols_with_its_keyframes_branch_cached(drtanet, monkeypatch):
    with Patrol(Config(mode="map")) as patrol:
        patrol.process(lap(0)[0])
    with Patrol(Config(mode="detect", model=drtanet)) as patrol:
        patrol.load_ahead()
        engine, roles, encode = patrol.detector.engine, [], patrol.detector.engine.encode
        monkeypatch.setattr(
            engine, "encode", lambda i, **role: roles.append(role) or encode(i, **role)
        )
        assert all(patrol.process(frame).change for frame in lap(1)[:1])
    assert roles == [{}]


def test_adapting_dr_tanet_is_refused_with_the_way_to_go(drtanet, terdnet, tmp_path):
    with Patrol(Config(mode="map")) as patrol:
        patrol.process(lap(0)[0])
    assert "--start-from" in terdnet("adapt", "--model", drtanet, "--out", tmp_path / "w")[1]


@pytest.mark.usefixtures("toy_encoders")
def test_layer_decay_slows_the_early_blocks():
    recipe = toy("terdnet-full-tuning", layer_decay=0.5)
    model = build(recipe.spec)
    weights = [block.mlp.lin1.weight for block in model.encoder.blocks]
    first = [weight.detach().clone() for weight in weights]
    Optimiser(model, recipe).step(sum(weight.sum() for weight in weights), 0.5)
    moves = [float((a - b.detach()).mean()) / 0.005 for a, b in zip(first, weights, strict=True)]
    assert moves == pytest.approx([1 / 16, 1 / 8, 1 / 4, 1 / 2], rel=1e-3)


def test_the_list_has_the_papers_sizes(terdnet):
    listed = {entry["name"]: entry for entry in json.loads(terdnet("models", "--json")[1])}
    assert round(listed["drtanet"]["parameters"] / 1e6, 2) == 33.39
    assert round(listed["terdnet-paper"]["trained_parameters"] / 1e6, 2) == 12.30
    assert {name for name in listed if listed[name]["weights"]} == {
        "terdnet-dino",
        "terdnet-sam-b",
        "terdnet-fast",
    }
    assert all(0 < e["operations_a_frame"] < e["operations"] for e in listed.values())


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/paper_*.yaml")), ids=lambda p: p.stem)
def test_each_papers_recipe_has_a_figure_to_be_compared_with(path):
    recipe = validated(Recipe, read_settings(path))
    name = {"terdnet": "terdnet-paper", "tanet": "drtanet"}[recipe.architecture.network]
    assert recipe.architecture == spec_named(name).architecture
    (row,) = TABLES[recipe.architecture.network]["main"]
    assert recipe.benchmark.replace("pcd", "gsv") in row.paper


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ({"fusion": "global"}, "needs input_size"),
        ({"encoder": "resnet18", "tuning": "lora"}, "needs a transformer"),
        ({"network": "tanet", "scopes": [2, 2, 2, 2]}, "1, 3, 5 or 7"),
        ({"network": "tanet", "groups": 3}, "divide"),
        ({"grus": "none"}, "did you mean 'gru'"),
    ],
)
def test_options_that_do_not_fit_are_explained(architecture, message):
    with pytest.raises(InputError, match=message):
        validated(Recipe, {"architecture": architecture})
