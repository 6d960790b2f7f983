import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import trees
from samples import room, with_carton
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.datasets import for_scoring, labelled_sets, select_split
from terdnet_ros.images import write_image
from terdnet_ros.inputs.image_route import ImageRoute
from terdnet_ros.training.pair_scenes import PairScenes, training_and_validation
from terdnet_ros.training.recipe import Recipe


def pairs_of(sets):
    return [pair for own in sets.values() for pair in own]


def assert_marks_the_block(sets):
    assert pairs_of(sets)
    for pair in pairs_of(sets):
        np.testing.assert_array_equal(pair.truth(), trees.block())


def test_pcds_black_is_change_and_its_folds_go_by_the_last_digit(tmp_path):
    sets = labelled_sets(trees.pcd(tmp_path / "GSV", range(20)))
    assert_marks_the_block(sets)
    assert [int(p.t1.stem) for p in pairs_of(for_scoring(sets, None, 3))] == [6, 7, 16, 17]
    assert len(pairs_of(select_split(sets, "train", 3))) == 16
    assert len(pairs_of(for_scoring(sets, None, None))) == 20


@pytest.mark.parametrize(("colour", "background"), [(255, 0), (0, 255), (1, 0)])
def test_either_polarity_is_read_without_a_flag(tmp_path, colour, background):
    assert_marks_the_block(
        labelled_sets(trees.folders(tmp_path, "ab", colour=colour, background=background))
    )


def test_change_that_fills_most_of_the_view_stays_white(tmp_path):
    (pair,) = labelled_sets(trees.folders(tmp_path, "a", mask=trees.block(share=0.75)))["."]
    assert pair.truth().mean() == 0.75


def test_masks_that_leave_it_in_doubt_say_why(tmp_path):
    trees.folders(tmp_path, "a", mask=trees.block(share=0.5))
    (tmp_path / "t1" / "a.png").write_bytes((tmp_path / "t0" / "a.png").read_bytes())
    with pytest.raises(InputError, match=r"50% of the pixels are white.*--polarity"):
        labelled_sets(tmp_path)
    assert labelled_sets(tmp_path, polarity="black")["."][0].truth()[0, -1]


def test_the_two_real_layouts_of_pcd_give_one_truth(public_data):
    first, second = pairs_of(labelled_sets(public_data / "layouts" / "pcd"))
    np.testing.assert_array_equal(first.truth(), second.truth())
    assert 0.1 < first.truth().mean() < 0.4
    assert {pair.palette for pair in pairs_of(labelled_sets(public_data / "pairs"))} == {"white"}


def test_raw_vl_cmu_cd_has_no_change_in_its_sky_and_the_official_split(tmp_path):
    sets = labelled_sets(trees.vl_cmu_cd_raw(tmp_path / "raw", [0, 1, 2, 6]))
    assert_marks_the_block(sets)
    assert {pair.place for pair in pairs_of(for_scoring(sets, None, None))} == {"000", "006"}


def test_binary_vl_cmu_cd_keeps_a_sequence_together_and_is_not_turned_again(tmp_path):
    stems = [f"{sequence}_1_00_{turn}" for sequence in ("001", "002", "003") for turn in range(4)]
    trees.folders(tmp_path / "train", stems, "gt")
    trees.folders(tmp_path / "test", ["000_1_00_0"])
    recipe = Recipe(rotations=True)
    training, validation = training_and_validation(labelled_sets(tmp_path), recipe)
    assert (len(training), len({pair.place for pair in validation})) == (8, 1)
    assert not {pair.place for pair in training} & {"000", validation[0].place}
    assert PairScenes(training, recipe, (32, 32), augment=True).epoch == 8


def test_pscd_marks_what_either_time_shows(tmp_path):
    trees.folders(tmp_path, "a", "mask_t0")
    write_image(tmp_path / "mask_t1" / "a.png", np.uint8(255) * trees.block()[:, ::-1])
    assert labelled_sets(tmp_path)["."][0].truth().mean() == 0.5


def test_changesims_dark_colours_are_change_and_its_warehouses_give_the_split(tmp_path):
    for place in (("Train", 5), ("Test", 6), ("Test", 6, "Seq_0_dust")):
        trees.changesim(tmp_path, *place)
    sets = labelled_sets(tmp_path)
    assert_marks_the_block(sets)
    assert list(for_scoring(sets, None, None)) == ["changesim/test", "changesim_dust/test"]
    assert [pair.t1.stem for pair in sets["changesim/train"]] == ["2", "10"]


@pytest.mark.parametrize("name", ["ChangeVPR/Nordland", "own/test"])
def test_test_pairs_are_never_trained_on(tmp_path, name):
    sets = labelled_sets(trees.folders(tmp_path / name, "abcd"))
    with pytest.raises(InputError, match="outside the test split"):
        training_and_validation(sets, Recipe())


def test_pcds_ready_crops_need_a_fold_and_keep_a_panorama_together(tmp_path):
    for fold in range(2):
        trees.folders(tmp_path / f"set{fold}" / "train", [0, 59, 60, 119])
        trees.folders(tmp_path / f"set{fold}" / "test", [0])
    sets = labelled_sets(tmp_path)
    with pytest.raises(InputError, match="--fold"):
        training_and_validation(sets, Recipe())
    parts = training_and_validation(sets, Recipe(fold=1))
    assert sorted([pair.t1.stem for pair in part] for part in parts) == [["0", "59"], ["119", "60"]]
    assert list(for_scoring(sets, None, 1)) == ["set1/test"]


def test_a_panorama_gives_the_papers_sixty_crops_each_once_in_an_epoch(tmp_path):
    pairs = labelled_sets(trees.pcd(tmp_path, [0], mask=trees.block((1024, 224), 0.1)))["."]
    recipe = Recipe(crop_step=56, rotations=True, flips=True)
    scenes, rng = PairScenes(pairs, recipe, (32, 32), augment=True), np.random.default_rng(0)
    drawn = [index for step in range(15) for index, *_ in scenes.draw(rng, step, 4)]
    assert sorted(index // 2 for index in drawn) == list(range(60))
    for scene in (scenes[index] for index in range(16)):
        differs = np.abs(np.subtract(*scene.images, dtype=int)).mean(axis=2) > 65
        assert np.mean(differs == scene.label(0, 1)) > 0.95 and differs.any()


def test_a_linked_data_set_is_found_and_a_circle_of_links_ends(tmp_path):
    real = trees.folders(tmp_path / "real", "a")
    (tmp_path / "root").mkdir()
    (tmp_path / "root" / "link").symlink_to(real)
    (real / "back").symlink_to(tmp_path / "root")
    assert list(labelled_sets(tmp_path / "root")) == ["link"]


def test_eval_scores_the_test_split_unless_asked(tmp_path, terdnet, capsys):
    after, mask = with_carton(room())
    for split in ("train", "test"):
        for name, image in (("t0", room()), ("t1", after), ("mask", mask)):
            write_image(tmp_path / split / name / "a.png", image)

    def scores(*options):
        terdnet("eval", tmp_path, "--model", "terdnet-fast", "--out", tmp_path / "out", *options)
        return json.loads((tmp_path / "out" / "scores.json").read_text())

    assert {"train", "test"} <= set(scores("--split", "all"))
    plain = scores("--plain")
    assert "train" not in plain and plain["test"]["compared"] == 100 and plain["test"]["f1"] > 50


def test_a_changesim_sequence_replays_as_a_route(tmp_path, terdnet):
    folder, (after, mask) = tmp_path / "Seq_0", with_carton(room())
    (folder / "pose").mkdir(parents=True)
    rightwards = " ".join(map(str, Rotation.from_euler("z", 90, degrees=True).as_quat()))
    for number in (2, 10):
        for name, image in (("t0/rgb", room()), ("rgb", after), ("change_segmentation", mask // 5)):
            write_image(folder / name / f"{number}.png", image)
        (folder / "pose" / f"{number}.txt").write_text(f"1 {number / 20} -2 {rightwards}")
    route = ImageRoute(folder, None, None, 1)
    first, _ = route.frames(route.stamps(0, None))
    # It looks along the map's -y, upright, from 2 m up.
    np.testing.assert_allclose(
        first.pose[:3, 1:], [[0, 0, 1], [0, -1, -0.1], [-1, 0, 2]], atol=1e-9
    )
    assert first.camera.K[0].tolist() == [320, 0, 320]
    assert terdnet("map", "build", folder / "t0")[0] == 0
    truth = ("--truth", folder / "change_segmentation", "--model", "terdnet-fast")
    assert terdnet("patrol", folder, "--out", tmp_path / "run", *truth)[0] == 0
    assert json.loads((tmp_path / "run" / "scores.json").read_text())["masks"]["f1"] > 50
    (folder / "pose" / "10.txt").write_text("1 2 3")
    assert "10.txt must hold one pose" in terdnet("map", "build", folder)[1]
