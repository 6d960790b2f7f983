"""Reading torch's own files, which are pickles, without running them."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import torch

from terdnet_ros.errors import ModelError


def read_pickle(path: Path) -> dict[str, Any]:
    """Tensors, plain values and a training run's arguments."""
    try:
        with torch.serialization.safe_globals([Namespace]):
            return dict(torch.load(path, "cpu", weights_only=True))
    except OSError:
        raise
    except Exception as error:  # Of any type, and its text advises running the file after all.
        raise ModelError(f"{path} is not a torch checkpoint of tensors, or is damaged.") from error
