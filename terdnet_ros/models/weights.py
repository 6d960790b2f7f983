"""Weights files: safetensors with the decoder's tensors, and its spec as metadata."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save

from terdnet_ros.errors import ModelError
from terdnet_ros.models.encoders import pretrained_encoder
from terdnet_ros.models.spec import ModelSpec
from terdnet_ros.models.terdnet import Decoder, TerdNet
from terdnet_ros.models.weights_file import FORMAT_VERSION, path_of, read_spec


def save_weights(path: Path, spec: ModelSpec, decoder: Decoder) -> None:
    """Write atomically. Kernels are stored in float16; statistics keep their full range."""
    tensors = {
        name: (tensor.half() if tensor.ndim == 4 else tensor).cpu().contiguous()
        for name, tensor in decoder.state_dict().items()
    }
    metadata = {"terdnet_format": str(FORMAT_VERSION), "spec": spec.model_dump_json()}
    partial = path.with_name(path.name + ".partial")
    partial.write_bytes(save(tensors, metadata))
    partial.replace(path)


def load_model(name_or_file: str, encoder_weights: Path | None = None) -> TerdNet:
    """A trained model in float32 on the CPU, by shipped name or from a weights file."""
    path = path_of(name_or_file)
    spec = read_spec(path)
    encoder = pretrained_encoder(spec.architecture.encoder, encoder_weights)
    decoder = Decoder(encoder.channels, spec.architecture)
    load_decoder(decoder, path)
    return TerdNet(spec, encoder, decoder).requires_grad_(False).eval()


def load_decoder(decoder: Decoder, path: Path) -> None:
    try:
        decoder.load_state_dict(load_file(path))
    except RuntimeError as error:
        raise ModelError(f"{path} does not fit its own architecture: {error!s:.200}") from error
    if not all(torch.isfinite(tensor).all() for tensor in decoder.state_dict().values()):
        raise ModelError(f"{path} holds NaN or infinite weights.")
