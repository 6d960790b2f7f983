"""What this package adds to the paper's network."""

import pytest
import torch

from terdnet_ros.errors import ModelError
from terdnet_ros.models.normalisation import FeatureNorm
from terdnet_ros.models.refiner import Refiner
from terdnet_ros.models.spec import Architecture
from terdnet_ros.models.terdnet import Decoder


def test_the_kept_directions_are_those_that_light_leaves_alone():
    torch.manual_seed(0)
    mixing = torch.linalg.qr(torch.randn(12, 12))[0]
    places = torch.randn(2000, 4, 4)
    first, second = (torch.cat([places, torch.randn(2000, 4, 8)], 2) @ mixing + 3 for _ in range(2))

    def cosine(norm):
        norm.fit([(first[:500], second[:500]), (first[500:], second[500:])])
        return (norm(first) * norm(second)).mean()

    assert cosine(FeatureNorm(12)) < 0.4
    assert cosine(FeatureNorm(12, kept=4)) > 0.95


def test_kept_channels_must_exist_and_be_normalised():
    with pytest.raises(ValueError, match="needs normalise_features"):
        Architecture(kept_channels=4)
    with pytest.raises(ModelError, match="has only 8"):
        Decoder(8, Architecture(normalise_features=True, kept_channels=9))


@pytest.mark.parametrize("stride", [14, 16])
def test_the_refiner_uses_both_images_and_not_their_order(stride):
    torch.manual_seed(0)
    refiner, logits, h = Refiner(5, 4).eval(), torch.randn(1, 2, 32, 48), torch.randn(1, 5, 2, 3)
    t0, t1 = torch.randint(256, (2, 1, 2 * stride, 3 * stride, 3), dtype=torch.uint8)
    refined = refiner(logits, h, t0, t1)
    torch.testing.assert_close(refiner(logits, h, t1, t0), refined)
    assert not torch.allclose(refiner(logits, h, t0, t0), refined)
