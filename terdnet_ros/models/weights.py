"""Weights files: safetensors with the decoder's tensors, and its spec as metadata."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from terdnet_ros.errors import ModelError
from terdnet_ros.models.encoders import pretrained_encoder
from terdnet_ros.models.spec import ModelSpec
from terdnet_ros.models.terdnet import Decoder, TerdNet

FORMAT_VERSION = 3  # Each only added options, so the earlier ones are read as they are.
_SHIPPED = Path(__file__).parent.parent / "weights"


def shipped_weights() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.safetensors"))}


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
    path = shipped_weights().get(name_or_file, Path(name_or_file).expanduser())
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


def read_spec(path: Path) -> ModelSpec:
    if not path.is_file():
        raise ModelError(
            f"No trained model '{path}'. Give a weights file from `terdnet train`, "
            f"or one of: {', '.join(shipped_weights())}."
        )
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        version = int(metadata["terdnet_format"])
        if version > FORMAT_VERSION:
            raise ModelError(f"{path} has weights format {version}; upgrade terdnet_ros to use it.")
        return ModelSpec.model_validate_json(metadata["spec"])
    except (OSError, KeyError, ValueError, SafetensorError) as error:
        raise ModelError(f"{path} is not a terdnet_ros weights file ({error!s:.200}).") from error
