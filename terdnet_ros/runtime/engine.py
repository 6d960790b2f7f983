"""A trained model made ready for inference on one device."""

import logging
from itertools import pairwise
from typing import TypeVar

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from terdnet_ros.config import ModelConfig
from terdnet_ros.errors import ModelError
from terdnet_ros.frames import Array
from terdnet_ros.models.terdnet import Encoded, TerdNet
from terdnet_ros.models.weights import load_model
from terdnet_ros.runtime.devices import (
    choose_device,
    convert_encoder,
    describe,
    fastest_dtype,
    floating,
)

_LOG = logging.getLogger(__name__)
EngineT = TypeVar("EngineT", bound="Engine")


class Engine:
    """Takes over `model`: its batch norms are folded and it moves to the device."""

    def __init__(
        self, model: TerdNet, device: torch.device, dtype: torch.dtype | None = None
    ) -> None:
        dtype = dtype or fastest_dtype(device)
        _fold_batch_norms(model.decoder)
        convert_encoder(model.encoder, device, dtype)
        model.decoder.to(floating(dtype), memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._model = model.to(device)
        self._device = device
        self.spec, self.shrink = model.spec, model.shrink
        self.description = describe(device, dtype)

    @classmethod
    def load(cls: type[EngineT], config: ModelConfig) -> EngineT:
        device = choose_device(config.device)
        engine = cls(load_model(config.model, config.encoder_weights), device)
        _LOG.info("Running %s on %s", config.model, engine.description)
        return engine

    @torch.inference_mode()
    def encode(self, image: Array) -> Encoded:
        """A uint8 RGB image (H, W, 3) of a working size. The result stays on the device."""
        return self._model.encode(torch.tensor(image[None], device=self._device))

    @torch.inference_mode()
    def compare(self, t0: Encoded, t1: Encoded) -> Array:
        """The probability of change, float32, at the size of the encoded images."""
        probability = self._model.compare(t0, t1)[0].cpu()
        if not probability.isfinite().all():
            raise ModelError(f"The network overflowed on {self.description}: its output has NaN.")
        return probability.numpy()


def _fold_batch_norms(network: nn.Module) -> None:
    for block in list(network.modules()):
        if isinstance(block, nn.Sequential):
            for index, (conv, norm) in enumerate(pairwise(list(block))):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                    block[index], block[index + 1] = fuse_conv_bn_eval(conv, norm), nn.Identity()
