"""Models by name, and what a weights file says of itself. This needs no torch."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from terdnet_ros.errors import ModelError
from terdnet_ros.files import expanded
from terdnet_ros.models.spec import ModelSpec

FORMAT_VERSION = 5  # Each only added options, so the earlier ones are read as they are.
_SHIPPED = Path(__file__).parent.parent / "weights"

AS_RELEASED = {"rectified_correlation": True, "upsampler_bias": True}
TANET_PIXELS = {"pixel_mean": (128 / 255,) * 3, "pixel_std": (128 / 255,) * 3}


def shipped_weights() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.safetensors"))}


def find_weights(name_or_file: str) -> Path:
    return shipped_weights().get(name_or_file, expanded(name_or_file))


def read_spec(path: Path) -> ModelSpec:
    if not path.is_file():
        raise ModelError(
            f"No trained model '{path}'. Give a weights file from `terdnet train` or "
            f"`terdnet import`, or one of: {', '.join(shipped_weights())}."
        )
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
        version = int(metadata["terdnet_format"])
        if version > FORMAT_VERSION:
            raise ModelError(f"{path} has weights format {version}; upgrade terdnet_ros to use it.")
        return ModelSpec.model_validate_json(metadata["spec"])
    except (OSError, KeyError, ValueError, SafetensorError) as error:
        raise ModelError(f"{path} is not a terdnet_ros weights file ({error!s:.200}).") from error


def _terdnet(side: int = 1024, **changes: Any) -> dict[str, Any]:
    return {"architecture": AS_RELEASED | changes, "input_size": (side, side)}


def _tanet(**changes: Any) -> dict[str, Any]:
    return {"architecture": {"network": "tanet", **changes}, "input_size": (256, 256)}


# Each at the size for which its paper gives figures.
_PAPERS = {
    "terdnet-paper": _terdnet(),
    **{f"terdnet-{e}": _terdnet(encoder=e) for e in ("sam-l", "sam-h", "resnet18", "resnet50")},
    **{f"terdnet-{e}": _terdnet(784, encoder=e) for e in ("dinov2-s", "dinov2-b")},
    "terdnet-mae-b": _terdnet(224, encoder="mae-b"),
    "terdnet-vit-b": _terdnet(384, encoder="vit-b"),
    **{f"terdnet-{t}-tuning": _terdnet(tuning=t) for t in ("lora", "vpt", "full")},
    **{f"terdnet-{f}-fusion": _terdnet(fusion=f) for f in ("features", "local", "global")},
    "terdnet-no-gru": _terdnet(gru="none"),
    "terdnet-basic-gru": _terdnet(gru="basic"),
    **{f"terdnet-{n}-iterations": _terdnet(iterations=n) for n in (3, 7, 10)},
    "tanet": _tanet(scopes=(3,) * 4, chva=False),
    **{f"tanet-{n}": _tanet(scopes=(n,) * 4, chva=False) for n in (1, 5, 7)},
    **{f"tanet-{n}-chva": _tanet(scopes=(n,) * 4) for n in (3, 5, 7)},
    "drtanet": _tanet(),
    "drtanet-no-chva": _tanet(chva=False),
}


def names() -> list[str]:
    return [*shipped_weights(), *_PAPERS]


def spec_named(name: str) -> ModelSpec:
    if name in shipped_weights():
        return read_spec(shipped_weights()[name])
    if name not in _PAPERS:
        raise ModelError(f"No network is called '{name}'. `terdnet models` lists them.")
    return ModelSpec.model_validate(_PAPERS[name])
