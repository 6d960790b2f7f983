"""Choosing the device and its number format."""

import logging
import re

import torch
from torch import nn

from terdnet_ros.errors import ModelError
from terdnet_ros.runtime import cpu
from terdnet_ros.runtime.linears import Int8Linear, PackedLinear, replace_linears

_LOG = logging.getLogger(__name__)


def choose_device(name: str) -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N`. A GPU that was asked for is never replaced by the CPU."""
    if name == "auto" and not torch.cuda.is_available():
        return torch.device("cpu")
    device = device_named("cuda" if name == "auto" else name)
    try:
        # torch lists a GPU even if this build has no kernels for it.
        torch.ones(1, device=device).add(1).item()
    except Exception as error:  # Starting CUDA fails with several types.
        reason = str(error).partition("\n")[0].rstrip(".")
        fault = f"This torch cannot compute on {device} ({reason}). Install a build for that GPU"
        if name != "auto":
            raise ModelError(f"{fault}, or choose cpu.") from error
        _LOG.warning("%s; until then, the CPU serves.", fault)
        return torch.device("cpu")
    return device


def device_named(name: str) -> torch.device:
    if not re.fullmatch(r"cpu|cuda(:[1-9]?[0-9])?", name):
        raise ModelError(f"Unknown device '{name}'. Choose auto, cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ModelError(
            f"Device '{name}' was asked for, but torch sees {torch.cuda.device_count()} CUDA "
            "devices. Install a CUDA build of torch and its driver, or choose cpu."
        )
    return device


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "int8" and not is_x86(device):
        raise ModelError("torch computes in int8 only on x86 CPUs. Choose another precision.")
    return fastest_dtype(device) if precision == "auto" else getattr(torch, precision)


def fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.float16
    if cpu.has_any("avx512_bf16"):
        return torch.bfloat16
    # VAES marks Zen 3, Ice Lake and later. On Zen 1, int8 is half as fast as float32.
    return torch.int8 if cpu.has_any("vaes", "avx512_vnni") else torch.float32


def is_x86(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def floating(dtype: torch.dtype) -> torch.dtype:
    """int8 serves the encoder's linear layers only; all else then runs in float32."""
    return dtype if dtype.is_floating_point else torch.float32


def convert_encoder(encoder: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    encoder.to(floating(dtype))
    if dtype == torch.int8:
        replace_linears(encoder, Int8Linear)
    elif dtype == torch.float32 and is_x86(device):
        replace_linears(encoder, PackedLinear)


def describe(device: torch.device, dtype: torch.dtype) -> str:
    hardware = f"{torch.cuda.get_device_name(device)}, " if device.type == "cuda" else ""
    return f"{device} ({hardware}{str(dtype).removeprefix('torch.')}, torch)"
