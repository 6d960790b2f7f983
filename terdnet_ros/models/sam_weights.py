"""Finding SAM's pretrained weights and loading them into segment_anything."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from segment_anything.modeling.image_encoder import ImageEncoderViT
from torch import Tensor

from terdnet_ros.errors import ModelError
from terdnet_ros.models.hub import weights_of
from terdnet_ros.models.pickles import read_pickle
from terdnet_ros.models.sam import stock_vit

# From the names on Hugging Face to SAM's own, applied in this order.
_RENAMES = {
    "vision_encoder.": "image_encoder.",
    "neck.conv1": "neck.0",
    "neck.layer_norm1": "neck.1",
    "neck.conv2": "neck.2",
    "neck.layer_norm2": "neck.3",
    ".layers.": ".blocks.",
    "layer_norm": "norm",
    "projection": "proj",
}


def pretrained_vit(name: str, path: Path | None = None) -> ImageEncoderViT:
    """Stock SAM from a Hugging Face file or SAM's own `.pth`; downloaded without a path."""
    path = path or weights_of(name)
    with torch.device("meta"):
        vit = stock_vit(name)
    try:
        vit.load_state_dict(_encoder_tensors(path), assign=True)
    except (OSError, RuntimeError, SafetensorError, ModelError) as error:
        raise ModelError(
            f"{path} does not hold SAM ViT-{name[-1].upper()} weights: {error!s:.200}"
        ) from error
    return vit


def _encoder_tensors(path: Path) -> dict[str, Tensor]:
    stored = load_file(path) if path.suffix == ".safetensors" else read_pickle(path)
    tensors = {}
    for key, tensor in stored.items():
        name = str(key)
        for theirs, ours in _RENAMES.items():
            name = name.replace(theirs, ours)
        if name.startswith("image_encoder."):
            tensors[name.removeprefix("image_encoder.")] = tensor
    return tensors
