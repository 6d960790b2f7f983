"""Weights files: safetensors with all that was learnt, and the model's spec as metadata."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from terdnet_ros.errors import ModelError
from terdnet_ros.files import replacing
from terdnet_ros.models.catalogue import FORMAT_VERSION, find_weights, read_spec
from terdnet_ros.models.encoders import make_encoder, merge_low_ranks, resnet_stages, tuned
from terdnet_ros.models.network import Network
from terdnet_ros.models.spec import ModelSpec, TaNetArchitecture
from terdnet_ros.models.tanet import TaNet, TaNetDecoder
from terdnet_ros.models.terdnet import Decoder, TerdNet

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


def save_weights(
    path: Path, spec: ModelSpec, tensors: Mapping[str, Tensor], *, exact: bool = False
) -> None:
    """Write atomically. Unless `exact`, kernels are stored in float16."""
    stored = {
        name: (tensor.half() if tensor.ndim == 4 and not exact else tensor).cpu().contiguous()
        for name, tensor in tensors.items()
    }
    metadata = {"terdnet_format": str(FORMAT_VERSION), "spec": spec.model_dump_json()}
    with replacing(path) as file:
        file.write(save(stored, metadata))


def load_model(name_or_file: str, encoder_weights: Path | None = None) -> Network:
    """A trained model in float32 on the CPU, by shipped name or from a weights file."""
    path = find_weights(name_or_file)
    spec = read_spec(path)
    model = build(spec, encoder_weights, pretrained=spec.architecture.tuning != "full")
    restore(model, load_file(path), path)
    merge_low_ranks(model.encoder)
    return model.requires_grad_(False).eval()


@torch.no_grad()
def restore(model: Network, tensors: Mapping[str, Tensor], origin: Path) -> None:
    """Into a network as `build` gave it."""
    own = learnt_tensors(model)
    for name in sorted({*own, *tensors}):
        if name not in own or name not in tensors or own[name].shape != tensors[name].shape:
            raise ModelError(f"{origin} does not fit its own architecture, at {name}.")
        if not tensors[name].isfinite().all():
            raise ModelError(f"{origin} holds NaN or infinite weights.")
        own[name].copy_(tensors[name])
