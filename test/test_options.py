"""What this package adds to the paper's network."""

import pytest
import torch

from terdnet_ros.errors import ModelError
from terdnet_ros.models.fusion import FeatureNorm
from terdnet_ros.models.spec import Architecture
from terdnet_ros.models.terdnet import Decoder
from terdnet_ros.models.upsampler import Refiner


def test_kept_channels_keep_the_cosines_of_features_that_need_no_more():
    torch.manual_seed(0)
    features = (torch.randn(2000, 4, 5) @ torch.randn(5, 12) + 3) * torch.rand(4, 12).add(0.5)

    def cosines(norm):
        norm.fit(features.split(700))
        return (norm(features[:1000]) * norm(features[1000:])).mean(-1)

    whole = cosines(FeatureNorm(12))
    torch.testing.assert_close(cosines(FeatureNorm(12, kept=5)), whole, atol=1e-3, rtol=0)
    assert whole.mean().abs() < 0.05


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
