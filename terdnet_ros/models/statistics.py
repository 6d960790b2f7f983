"""The size and the cost of each named network."""

from dataclasses import dataclass

import torch
from torch.utils.flop_counter import FlopCounterMode

from terdnet_ros.models.catalogue import shipped_weights, spec_named
from terdnet_ros.models.weights import build

_CAMERA = (640, 480)


@dataclass(frozen=True)
class Entry:
    name: str
    parameters: int
    trained_parameters: int
    size: tuple[int, int]
    operations: int  # For a pair. A multiplication and an addition count as two.
    operations_a_frame: int  # With the keyframe's features at hand.
    weights: str | None  # The file, if one ships.


def entry_for(name: str) -> Entry:
    """Tensors without data are enough for this, so nothing is downloaded or computed."""
    spec = spec_named(name)
    with torch.device("meta"):
        model = build(spec, pretrained=False).eval()
        trained = sum(p.numel() for p in model.parameters() if p.requires_grad)
        size = spec.working_size(*_CAMERA, model.stride)
        image = torch.zeros(1, *size[::-1], 3, dtype=torch.uint8)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        t0 = model.requires_grad_(False).encode(image, keyframe=True)
        once = counter.get_total_flops()
        t1 = model.encode(image) if model.has_keyframe_encoder else t0
        model.compare(t0, t1)
    frame = counter.get_total_flops() - once * model.has_keyframe_encoder
    file = shipped_weights().get(name)
    total = sum(p.numel() for p in model.parameters())
    return Entry(name, total, trained, size, frame + once, frame, str(file) if file else None)
