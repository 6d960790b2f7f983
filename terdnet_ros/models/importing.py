"""Checkpoints that were trained with the papers' own code."""

import re
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from terdnet_ros.config import validated
from terdnet_ros.errors import ModelError
from terdnet_ros.models.catalogue import AS_RELEASED, TANET_PIXELS
from terdnet_ros.models.fusion import LEVELS
from terdnet_ros.models.pickles import read_pickle
from terdnet_ros.models.sam import SAM_SIZES
from terdnet_ros.models.spec import ModelSpec
from terdnet_ros.models.weights import ENCODER_PREFIX, build, restore

Tensors = dict[str, Tensor]
_TERDNET_NAMES = {
    r"backbone\.encoder\.(?!neck)": ENCODER_PREFIX,
    r"backbone\.fusion\.reduce": "fusion.mix.0",
    r"backbone\.fusion\.bn": "fusion.mix.1",
    r"backbone\.decoder\.h_reduce": "first_state.0",
    r"backbone\.decoder\.bn_h": "first_state.1",
    r"backbone\.decoder\.h_to_feat": "readout.0",
    r"backbone\.decoder\.bn_feat": "readout.1",
    r"backbone\.decoder\.cell\.f_proj_h": "gru.across.P",
    r"backbone\.decoder\.cell\.f_proj_w": "gru.down.P",
    r"classifier\.bn": "upsampler.norm",
    **{rf"classifier\.conv{n + 1}": f"upsampler.convs.{n}" for n in range(4)},
}
_TANET_NAMES = {
    **{rf"encoder{n + 1}\.": f"{ENCODER_PREFIX}t{n}." for n in range(2)},
    **{rf"attention_module\.downsample{n + 1}": f"descents.{n}" for n in range(3)},
    **{rf"attention_module\.attention_layer{n + 1}\.w_q": f"attention.{n}.query" for n in range(4)},
    **{
        rf"decoder\.upsample{4 - n}\.{theirs}\.{layer}": f"rises.{n}.{ours}.{index}"
        for n in range(4)
        for theirs, ours in (("bottleneck", "skip"), ("blend_conv", "blend"))
        for layer, index in (("norm", 0), ("conv", 2))
    },
    r"bn\.": "norm.",
    r"classifier\.": "classifier.",
}


def import_checkpoint(
    path: Path, told: Mapping[str, Any], encoder_weights: Path | None = None
) -> tuple[ModelSpec, Tensors]:
    """`told` has what tensors do not show: `size`, and `iterations` or `chva` and `groups`."""
    state, arguments = _read(path)
    try:
        if "encoder1.conv1.weight" in state:
            spec, tensors = _tanet(state, told)
        else:
            recorded = {"iterations": arguments.get("iter"), "size": arguments.get("input_size")}
            spec, tensors = _terdnet(state, {k: v for k, v in recorded.items() if v} | dict(told))
    except (KeyError, IndexError, RuntimeError) as error:
        raise ModelError(
            f"{path} is neither a TERDNet nor a TANet on ResNet-18 as their authors' code saves "
            f"them ({error!s:.200})."
        ) from error
    restore(build(spec, pretrained=False), tensors, path)
    spec = spec.model_copy(update={"training": {"imported": True}})
    if spec.architecture.network == "terdnet":
        return _without_stock_encoder(spec, tensors, encoder_weights)
    return spec, tensors


def _read(path: Path) -> tuple[Tensors, dict[str, Any]]:
    """Its tensors, and the arguments of its training run if it has them. Nothing in it runs."""
    stored = read_pickle(path)
    try:
        state = stored.get("model", stored)
        arguments = vars(stored.get("args", Namespace()))
        return {name.removeprefix("module."): t for name, t in state.items()}, arguments
    except (AttributeError, TypeError) as error:
        raise ModelError(f"{path} is not a torch checkpoint of tensors.") from error


def _renamed(state: Tensors, names: Mapping[str, str]) -> Tensors:
    return {
        ours + name[match.end() :]: tensor
        for name, tensor in state.items()
        for theirs, ours in names.items()
        if (match := re.match(theirs, name))
    }


def _tanet(state: Tensors, told: Mapping[str, Any]) -> tuple[ModelSpec, Tensors]:
    if "chva" not in told:
        raise ModelError("A TANet checkpoint does not show --refinement. Give --chva or --no-chva.")
    tensors, scopes = _renamed(state, _TANET_NAMES), []
    for level in range(LEVELS):
        layer = f"attention_module.attention_layer{level + 1}"
        kernels = [state[f"{layer}.w_{part}.weight"] for part in "kv"]
        positions = torch.stack([state[f"{layer}.rel_{axis}"].flatten(1) for axis in "hw"])
        tensors[f"attention.{level}.key_and_value.weight"] = torch.cat(kernels)
        tensors[f"attention.{level}.positions"] = positions
        scopes.append(positions.shape[-1])
    for visit in ("t0", "t1"):  # Theirs take BGR.
        name = f"{ENCODER_PREFIX}{visit}.conv1.weight"
        tensors[name] = tensors[name].flip(1)
    shape = {
        "network": "tanet",
        "scopes": scopes,
        "chva": told["chva"],
        "groups": told.get("groups", 4),
    }
    # A fully convolutional network keeps the image's shape, as in the authors' tests on PCD.
    values = {"architecture": shape, "working_pixels": told.get("size", 512) ** 2, **TANET_PIXELS}
    return validated(ModelSpec, values), tensors


def _terdnet(state: Tensors, told: Mapping[str, Any]) -> tuple[ModelSpec, Tensors]:
    tensors = _renamed(state, _TERDNET_NAMES)
    channels = state["backbone.encoder.pos_embed"].shape[-1]
    encoder = {sizes[0]: name for name, sizes in SAM_SIZES.items()}[channels]
    for ours, theirs in (("across", "h"), ("down", "w")):
        tensors |= _gru_half(state, ours, theirs)
    kernels = [state.get(f"backbone.fusion.level_blocks.{n}.proj.weight") for n in range(LEVELS)]
    projections = [kernel for kernel in kernels if kernel is not None]
    if projections:
        tensors["fusion.project.0.weight"] = torch.cat(projections)
    mix = tensors["fusion.mix.0.weight"].flatten(1).unflatten(1, (LEVELS, -1))
    fusion, parts = _fusion_of(mix, len(projections[0]) if projections else 0, channels)
    tensors["fusion.mix.0.weight"] = torch.cat([p.flatten(1) for p in parts], 1)[..., None, None]
    shape: dict[str, Any] = {"encoder": encoder, "tuning": "full", "fusion": fusion}
    shape |= {"iterations": told.get("iterations", 5), **AS_RELEASED}
    side = 16 * round(mix.shape[-1] ** 0.5) if fusion == "global" else told.get("size", 1024)
    return validated(ModelSpec, {"architecture": shape, "input_size": (side, side)}), tensors


def _fusion_of(mix: Tensor, projected: int, channels: int) -> tuple[str, list[Tensor]]:
    """Their kernel (out, level, in) has a level's inputs together, and ours has each kind."""
    correlations = mix.shape[-1] - 2 * projected
    if projected:
        parts = list(mix.split([correlations, projected, projected], -1))
        return "both" if correlations else "features", parts
    if correlations == 81:
        return "local", [mix]
    # Theirs sums over the channels, and goes through t0 by columns.
    return "global", [channels * mix.unflatten(-1, (round(correlations**0.5), -1)).mT]


def _gru_half(state: Tensors, ours: str, theirs: str) -> Tensors:
    """Theirs has one convolution over [h, x, f] for each gate."""
    convs = [f"backbone.decoder.cell.conv{gate}_{theirs}" for gate in "rzpq"]
    kernels = torch.cat([state[f"{conv}.weight"] for conv in convs])
    hidden = len(kernels) // 4
    on_h, on_x, on_f = kernels.tensor_split([hidden, -hidden], dim=1)
    tensors = {
        "W.weight": on_x,
        "W.bias": torch.cat([state[f"{conv}.bias"] for conv in convs]),
        "U_gates.weight": on_h[:-hidden],
        "U.weight": on_h[-hidden:],
        "F_gates.weight": on_f[:-hidden],
        "F.weight": on_f[-hidden:],
    }
    return {f"gru.{ours}.{name}": tensor.clone() for name, tensor in tensors.items()}


def _without_stock_encoder(
    spec: ModelSpec, tensors: Tensors, encoder_weights: Path | None
) -> tuple[ModelSpec, Tensors]:
    """Their code freezes SAM but saves it too. It is kept only if it is not SAM as published."""
    frozen = spec.architecture.model_copy(update={"tuning": "frozen"})
    lean = spec.model_copy(update={"architecture": frozen})
    try:
        stock = build(lean, encoder_weights).encoder.state_dict()
    except ModelError:
        return spec, tensors
    if not all(torch.equal(tensors[ENCODER_PREFIX + name], t) for name, t in stock.items()):
        return spec, tensors
    return lean, {name: t for name, t in tensors.items() if not name.startswith(ENCODER_PREFIX)}
