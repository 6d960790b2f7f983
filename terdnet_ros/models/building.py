"""From a spec to a network that is ready to learn."""

from pathlib import Path

from torch import Tensor

from terdnet_ros.models.architecture import TaNetArchitecture
from terdnet_ros.models.encoders import make_encoder, resnet_stages
from terdnet_ros.models.network import Network
from terdnet_ros.models.spec import ModelSpec
from terdnet_ros.models.tanet import TaNet, TaNetDecoder
from terdnet_ros.models.terdnet import Decoder, TerdNet
from terdnet_ros.models.tuning import tuned

ENCODER_PREFIX = "encoder."


def build(spec: ModelSpec, weights: Path | None = None, *, pretrained: bool = True) -> Network:
    """A pretrained encoder's `weights` come from Hugging Face unless given. The rest is random."""
    shape = spec.architecture
    if isinstance(shape, TaNetArchitecture):
        t0, t1 = (resnet_stages(shape.encoder, weights, pretrained=pretrained) for _ in range(2))
        return TaNet(spec, t0, t1, TaNetDecoder(shape))
    encoder = make_encoder(shape.encoder, weights, pretrained=pretrained)
    width, height = spec.input_size or (0, 0)
    decoder = Decoder(encoder.channels, shape, tokens=width * height // encoder.stride**2)
    return TerdNet(spec, tuned(encoder, shape), decoder)


def learnt_tensors(model: Network) -> dict[str, Tensor]:
    """All that training changes in a network as `build` gave it."""
    encoder = model.encoder
    own = encoder.state_dict()
    if model.spec.architecture.tuning != "full":
        own = {name: own[name] for name, p in encoder.named_parameters() if p.requires_grad}
    return model.decoder.state_dict() | {ENCODER_PREFIX + name: t for name, t in own.items()}
