"""Weights files: safetensors with all that was learnt, and the model's spec as metadata."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from terdnet_ros.errors import ModelError
from terdnet_ros.files import replacing
from terdnet_ros.models.building import build, learnt_tensors
from terdnet_ros.models.network import Network
from terdnet_ros.models.spec import ModelSpec
from terdnet_ros.models.tuning import merge_low_ranks
from terdnet_ros.models.weights_file import FORMAT_VERSION, path_of, read_spec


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
    path = path_of(name_or_file)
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
