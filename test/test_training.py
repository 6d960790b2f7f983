from shutil import copy, copytree

import cv2
import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file

from samples import ROOT, renders, room
from terdnet_ros.config import read_settings, validated
from terdnet_ros.errors import InputError
from terdnet_ros.images import write_image
from terdnet_ros.models.catalogue import read_spec, shipped_weights
from terdnet_ros.models.spec import Architecture
from terdnet_ros.training.distributed import ProcessGroup
from terdnet_ros.training.material import Material
from terdnet_ros.training.optimiser import orthogonalised
from terdnet_ros.training.places import IGNORE
from terdnet_ros.training.recipe import Recipe, Scale
from terdnet_ros.training.scenes import Scene
from terdnet_ros.training.supply import SceneSupply
from terdnet_ros.training.trainer import Trainer

CHECKPOINT_STEPS = Recipe().checkpoint_steps
TOY = Recipe(
    architecture=Architecture(
        radius=1,
        projected=4,
        fused=16,
        hidden=8,
        iterations=2,
        upsampler=(8, 8, 4, 4),
        normalise_features=True,
        absolute_difference=True,
        correlation_peaks=True,
        kept_channels=12,
        refiner=4,
    ),
    working_pixels=96 * 64,
    scenes=4,
    validation_scenes=2,
    scene_tokens=(6, 4),
    foliage=["room"],
    steps=2 * CHECKPOINT_STEPS,
    optimiser="muon",
    learning_rate=0.01,
    feature_dropout=0.1,
    appearance_dropout=0.1,
    dice_weight=0.1,
    small_weight=2,
    coarse_weight=0.5,
    sample_iterations=True,
)


def train(data, folder, progress=lambda steps, _: steps):
    trainer = Trainer(TOY, folder / "work", ProcessGroup(torch.device("cpu")))
    trainer.run(Material(data, TOY), folder / "toy.safetensors", progress)
    return load_file(folder / "toy.safetensors")


def test_a_label_is_what_either_visit_shows_and_the_other_lacks():
    front = np.array([[[0, 1, 2, 0, 2, IGNORE]], [[0, 0, 2, 3, 3, 0]]], np.uint8)
    present = np.ones((2, 256), bool)
    present[1, 1] = present[0, 3] = False
    truth = Scene(None, front, present)
    assert truth.label(0, 1).tolist() == truth.label(1, 0).tolist() == [[0, 1, 0, 1, 1, IGNORE]]


def supply(data, folder, **changes):
    recipe = TOY.model_copy(update=changes)
    return SceneSupply(recipe, Material(data, recipe), (160, 128), folder)


def differences_by_label(scenes):
    differences = np.stack([cv2.absdiff(*scene.images[::2]).mean(2) for scene in scenes])
    labels = np.stack([scene.label(0, 2) for scene in scenes])
    return [differences[labels == label].mean() for label in (0, 1)]


def test_scenes_repeat_by_seed_and_differ_most_where_labelled(data, tmp_path):
    scenes = [scene for turn in range(10) for scene in supply(data, tmp_path / "a").turn(turn)]
    np.testing.assert_equal(scenes[:10], supply(data, tmp_path / "b").turn(0))
    other = supply(data, tmp_path / "a", seed=1).turn(0)
    assert not np.array_equal(scenes[0].images, other[0].images)
    unchanged, changed = differences_by_label(scenes)
    assert changed > 1.2 * unchanged


@renders
def test_rendered_scenes_are_labelled_where_their_laps_differ(data, tmp_path):
    scenes = supply(data, tmp_path, rendered_share=1).turn(0)
    # Things 1 and 2 are what only the first lap has, and what only the second has.
    assert all(any((s.front[visit] == n).any() for s in scenes) for visit, n in ((0, 1), (2, 2)))
    assert not any((scene.front[0] == 2).any() for scene in scenes)
    for scene in scenes:
        gone = (scene.front[0] == 1) & (scene.front[2] == 0)
        assert (scene.label(0, 2)[gone] == 1).all()
        assert not scene.label(0, 1)[(scene.front[0] == 1) & (scene.front[1] == 1)].any()


@pytest.mark.usefixtures("toy_encoders")
def test_training_learns_and_an_interrupted_run_resumes_to_the_same_weights(data, tmp_path, caplog):
    def interrupted(steps, _):
        for step in steps:
            if step == CHECKPOINT_STEPS + 5:
                raise KeyboardInterrupt
            yield step

    caplog.set_level("INFO", "terdnet_ros")
    whole = train(data, tmp_path / "whole")
    early, late = (record.args[1] for record in caplog.records if "loss" in record.msg)
    assert late < 0.9 * early
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path / "cut", interrupted)
    torch.testing.assert_close(train(data, tmp_path / "cut"), whole, atol=0, rtol=0)
    assert f"Resuming after step {CHECKPOINT_STEPS}" in caplog.text


@pytest.mark.usefixtures("toy_encoders")
def test_a_run_at_several_scales_validates_on_a_site_that_it_never_trains_on(
    data, tmp_path, caplog
):
    material = copytree(data, tmp_path / "material")
    for index in range(2):
        write_image(
            material / "multiview" / "red" / "wall" / f"{index}.png",
            room(index) * np.uint8([1, 0, 0]),
        )
    copy(material / "objects" / "carton.png", material / "objects" / "person.png")
    options = {"matching_heads": 1, "tolerant_refiner": True}
    scales = Scale(tokens=(4, 4), batch=4, field=(0.3, 0.6)), Scale(tokens=(8, 4), batch=2)
    recipe = TOY.model_copy(
        update={
            "architecture": TOY.architecture.model_copy(update=options),
            "scales": scales,
            "held_out": ("red",),
            "echoes": 2,
            "people": 4,
            "settled_share": 0.2,
        }
    )
    photos, rng = Material(material, recipe), np.random.default_rng(0)
    for validation in (True, False):
        places = [photos.place(rng, validation=validation) for _ in range(8)]
        assert {not place.visits[0].image[..., 1].any() for place in places} == {validation}
    caplog.set_level("INFO", "terdnet_ros")
    Trainer(recipe, tmp_path / "work", ProcessGroup(torch.device("cpu"))).run(
        photos, tmp_path / "w"
    )
    early, late = (record.args[1] for record in caplog.records if "loss" in record.msg)
    assert late < early
    assert len(read_spec(tmp_path / "w").people) > 1


def test_the_command_trains_weights_that_detect_accepts(data, tmp_path, terdnet):
    recipe = TOY.model_dump(mode="json") | {"steps": 2, "optimiser": "adam"}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    weights, photo = tmp_path / "own.safetensors", data / "photos" / "0.jpg"
    command = ("train", data, "--recipe", tmp_path / "recipe.yaml", "--out", weights)
    assert terdnet(*command)[0] == 0
    assert "exists" in terdnet(*command)[1]
    tuned = tmp_path / "tuned.safetensors"
    assert (
        "architecture must be" in terdnet("train", data, "--out", tuned, "--start-from", weights)[1]
    )
    assert terdnet(*command[:-1], tuned, "--start-from", weights)[0] == 0
    assert read_spec(tuned).training["started_from"] == read_spec(weights).training
    assert terdnet("detect", photo, photo, "--model", weights, "--out", tmp_path / "m.png")[0] == 0


@pytest.mark.parametrize(
    ("name", "recipe"),
    [(name, f"train_{name.replace('-', '_')}.yaml") for name in shipped_weights()],
)
def test_the_shipped_weights_come_from_the_shipped_recipes(name, recipe):
    spec = read_spec(shipped_weights()[name])
    recorded = spec.model_dump(mode="json") | spec.training
    shared = {key: recorded[key] for key in recorded.keys() & Recipe.model_fields.keys()}
    assert validated(Recipe, shared) == validated(Recipe, read_settings(ROOT / "config" / recipe))


def test_the_sam_model_has_the_papers_widths():
    changed = read_spec(shipped_weights()["terdnet-sam-b"]).architecture.model_dump(
        exclude_defaults=True
    )
    assert not changed.keys() & {
        "radius",
        "projected",
        "fused",
        "hidden",
        "iterations",
        "upsampler",
    }


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_muons_update_is_the_nearest_orthogonal_matrix(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    update, _ = orthogonalised([matrix, matrix.flip(0)])
    # The iteration leaves each singular value near one, and the singular vectors as they were.
    values = left.T @ update @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < values.diag().min() < values.diag().max() < 1.3


def test_a_folder_without_photos_is_explained(tmp_path):
    with pytest.raises(InputError, match="at least two images"):
        Material(tmp_path, TOY)
