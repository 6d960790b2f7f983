"""A model as the two functions of tensors that every engine runs."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from terdnet_ros.models.network import Network


class EncoderHalf(nn.Module):
    def __init__(self, model: Network, *, keyframe: bool = False) -> None:
        super().__init__()
        self.model, self._keyframe = model, keyframe

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return self.model.encode(image, keyframe=self._keyframe)[1:]


class DecoderHalf(nn.Module):
    """Folds the model's batch norms."""

    def __init__(self, model: Network) -> None:
        super().__init__()
        _fold_batch_norms(model.decoder)
        self.model = model

    def forward(self, *parts: Tensor) -> tuple[Tensor]:
        """t0's image and features, and then t1's."""
        half = len(parts) // 2
        return (self.model.compare(parts[:half], parts[half:]),)


def _fold_batch_norms(network: nn.Module) -> None:
    for block in list(network.modules()):
        if isinstance(block, nn.Sequential):
            for index, (conv, norm) in enumerate(pairwise(list(block))):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                    block[index], block[index + 1] = fuse_conv_bn_eval(conv, norm), nn.Identity()
