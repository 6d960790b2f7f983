"""Finding a weights file and reading what it says of itself. This needs no torch."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from terdnet_ros.errors import ModelError
from terdnet_ros.files import expanded
from terdnet_ros.models.spec import ModelSpec

FORMAT_VERSION = 5  # Each only added options, so the earlier ones are read as they are.
_SHIPPED = Path(__file__).parent.parent / "weights"


def shipped_weights() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.safetensors"))}


def path_of(name_or_file: str) -> Path:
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
