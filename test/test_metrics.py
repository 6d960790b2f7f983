import numpy as np
import pytest

from terdnet_ros.evaluation.metrics import Counts, score
from terdnet_ros.evaluation.pairs import with_group_averages


def test_ignored_pixels_do_not_count_and_unseen_change_is_missed():
    mask, valid, truth, ignore = np.array(
        [[1, 1, 0, 0, 1], [1, 1, 0, 1, 1], [1, 0, 1, 0, 0], [0, 0, 0, 0, 1]]
    )
    assert Counts.from_masks(mask, valid, truth, ignore) == Counts(1, 1, 1, compared=3, total=4)


def test_f1_per_image_and_pooled():
    scores = score([Counts(90, 0, 0, 100, 100), Counts(0, 0, 10, 50, 100)])
    assert (scores.f1, scores.flagged, scores.compared) == (50, 45, 75)
    assert scores.pooled_f1 == pytest.approx(100 * 180 / 190)


def test_predicting_nothing_has_no_change_iou_but_half_an_miou():
    nothing, some = score([Counts(0, 0, 8, 100, 100)]), score([Counts(6, 4, 2, 100, 100)])
    assert (nothing.change_iou, nothing.miou) == pytest.approx((0, 46))
    assert (some.change_iou, some.miou) == pytest.approx((50, (50 + 100 * 88 / 94) / 2))


def test_an_empty_truth_has_no_f1():
    scores = score([Counts(0, 5, 0, 100, 100)])
    assert (scores.f1, scores.pooled_f1, scores.flagged) == (None, None, 5)


def test_each_set_counts_the_same_in_its_group():
    right, wrong = Counts(1, 0, 0, 1, 1), Counts(0, 0, 1, 1, 1)
    rows = with_group_averages({"group/a": score([right] * 9), "group/b": score([wrong])})
    assert (rows["group"].f1, rows["group"].images) == (50, 10)
