"""Real photos and other people's bags. These skip where the data is absent."""

import json
import re

import pytest

from samples import ROOT
from terdnet_ros.alignment.aligner import align
from terdnet_ros.detection.quality import check_usable
from terdnet_ros.errors import UnusableImageError
from terdnet_ros.evaluation.datasets import labelled_sets
from terdnet_ros.geometry.view import View
from terdnet_ros.images import find_images, read_rgb


def test_no_real_frame_is_refused_as_unusable(public_data):
    paths = find_images(public_data, "pairs/*/*/t[01]/*")
    paths += find_images(public_data, "routes/kitchen/*.color.*")
    assert paths
    for path in paths:
        try:
            check_usable(read_rgb(path))
        except UnusableImageError as error:
            pytest.fail(f"{path}: {error}")


def test_bags_without_a_route_say_what_they_lack(public_data, terdnet):
    bags = [*public_data.glob("bags/**/*.bag"), *public_data.glob("bags/**/*.mcap")]
    bags += [path.parent for path in public_data.glob("bags/**/metadata.yaml")]
    assert bags
    for bag in bags:
        status, printed = terdnet("map", "build", bag)
        assert status == 1
        assert "It holds" in printed or "Choose --" in printed or "last:" in printed, printed


def test_traffic_before_a_fixed_camera_is_not_taken_for_parallax(public_data):
    for pair in labelled_sets(public_data / "pairs" / "fixed")["sbi"]:
        views = (View.from_image(read_rgb(path)) for path in (pair.t0, pair.t1))
        assert not align(*views).motion.epipole.any()


@pytest.mark.parametrize(
    ("name", "row", "figure", "tolerance"),
    [("revisit/umad", "UMAD", "f1", 1.5), ("unchanged/lounge", "A lounge", "flagged", 0.15)],
)
def test_the_manuals_scores_are_the_default_models(
    public_data, terdnet, name, row, figure, tolerance
):
    printed = terdnet("eval", public_data / "pairs" / name, "--json")[1]
    (scores,) = json.JSONDecoder().raw_decode(printed)[0].values()
    stated = re.search(
        rf"^\| {row}.*?\| \d+ \| ([\d.]+)", (ROOT / "docs/models.md").read_text(), re.M
    )
    assert scores[figure] == pytest.approx(float(stated[1]), abs=tolerance)
