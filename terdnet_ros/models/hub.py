"""The encoders' pretrained weights on Hugging Face. Nothing else here uses the network."""

import os
from pathlib import Path
from typing import NamedTuple

from terdnet_ros.errors import ModelError
from terdnet_ros.files import hash_files

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # It reads this as it is imported.
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

_FILE = "model.safetensors"
# Some mirrors ask for a timeout of years, which overflows in httpcore2 2.19. A day is as good.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)


class Source(NamedTuple):
    repository: str
    commit: str = "main"
    sha256: str = ""  # Without it, the file is never downloaded.

    def cached(self) -> Path | None:
        found = try_to_load_from_cache(self.repository, _FILE, revision=self.commit)
        return Path(found) if isinstance(found, str) else None

    @property
    def by_hand(self) -> str:
        return (
            f"Copy https://huggingface.co/{self.repository}/resolve/{self.commit}/{_FILE} "
            "to this machine, and give its path as encoder_weights."
        )


_DINOV2_S = Source(
    "timm/vit_small_patch14_reg4_dinov2.lvd142m",
    "c04b5193082a8d5b0c4856c7937384a48136c5de",
    "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d",
)
SOURCES = {
    "sam-b": Source(
        "facebook/sam-vit-base",
        "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f",
        "892c410e496344e527255ccdcb2cb7244a609acb5389c7c4fdba1288f861c579",
    ),
    "sam-l": Source(
        "facebook/sam-vit-large",
        "6851e0441005b0fb96f2cc4dfac472f3d1b14af1",
        "a57e1b13cd1545938dfcbc9fb26df7f60de6650237a9383382a874a623564b81",
    ),
    "sam-h": Source(
        "facebook/sam-vit-huge",
        "87aecf0df4ce6b30cd7de76e87673c49644bdf67",
        "edfb0462392541fca9af44ff039bfb32dbd0c939997f3abb77a26e23af7afd7c",
    ),
    "dinov2-s": _DINOV2_S,
    "dinov2-s-16": _DINOV2_S,
    "dinov2-s-half": _DINOV2_S,
    "dinov2-b": Source(
        "timm/vit_base_patch14_dinov2.lvd142m",
        "4685c99dabffe5affac90bd99dbffd25801ae58d",
        "55cbb5d887b336d430e649c277b85a1429e724871f9d02ac16203235886d8c7b",
    ),
    "mae-b": Source("timm/vit_base_patch16_224.mae"),
    "vit-b": Source("timm/vit_base_patch16_384.augreg_in21k_ft_in1k"),
    "resnet18": Source(
        "timm/resnet18.tv_in1k",
        "bbd144b3e5565108aad885f145491d11bc6ce807",
        "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81",
    ),
    "resnet50": Source(
        "timm/resnet50.tv_in1k",
        "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
        "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
    ),
}


def fetch_weights(encoder: str) -> Path:
    source = SOURCES[encoder]
    # The cache comes first so that a robot with no network starts without waiting for one.
    path = source.cached() or _download(source)
    if source.sha256 and hash_files(path) != source.sha256:
        raise ModelError(
            f"{path.resolve()} is not the published {source.repository}: its SHA-256 differs. "
            "Delete it, and it is downloaded again."
        )
    return path


def _download(source: Source) -> Path:
    if not source.sha256:
        raise ModelError(
            f"No hash is pinned for {source.repository}, so it is not fetched unasked. "
            f"Run `hf download {source.repository} {_FILE}` first."
        )
    try:
        return Path(hf_hub_download(source.repository, _FILE, revision=source.commit))
    except Exception as error:  # Each of its HTTP libraries has errors of its own.
        raise ModelError(
            "The encoder's weights are not cached and could not be downloaded "
            f"({type(error).__name__}). {source.by_hand}"
        ) from error
