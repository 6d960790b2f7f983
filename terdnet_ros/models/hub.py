"""Fetching an encoder's pretrained weights."""

import os
from pathlib import Path

from terdnet_ros.errors import ModelError

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # It reads this as it is imported.
from huggingface_hub import hf_hub_download, try_to_load_from_cache

_FILE = "model.safetensors"


def weights_of(repository: str) -> Path:
    # The cache comes first so that a robot with no network starts without waiting for one.
    cached = try_to_load_from_cache(repository, _FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, _FILE))
    except OSError as error:
        raise ModelError(
            "The encoder's weights are not cached and could not be downloaded. Copy "
            f"https://huggingface.co/{repository}/resolve/main/{_FILE} to this machine "
            "and give its path as encoder_weights."
        ) from error
