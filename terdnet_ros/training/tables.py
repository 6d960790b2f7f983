"""The papers' tables: what each row changes in a recipe, and the figures that they print."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Row(NamedTuple):
    name: str
    architecture: Mapping[str, Any]
    paper: Mapping[str, float]  # By benchmark: mIoU for PSCD and ChangeSim, and otherwise F1.
    recipe: Mapping[str, Any] = {}


def _terdnet(name: str, f1: float, side: int = 0, **architecture: Any) -> Row:
    recipe = {"input_size": (side, side)} if side else {}
    return Row(name, architecture, {"vl-cmu-cd": f1}, recipe)


def _tanet(scope: int, tsunami: float, gsv: float, *, chva: bool = False) -> Row:
    shape = {"scopes": (scope,) * 4, "chva": chva}
    name = f"{scope}x{scope}" + " with CHVA" * chva
    return Row(name, shape, {"tsunami": tsunami, "gsv": gsv}, {"epochs": 100})


_DYNAMIC = {"scopes": (7, 5, 3, 1)}
_DR_TANET = Row(
    "DR-TANet", {**_DYNAMIC, "chva": True}, {"tsunami": 90.6, "gsv": 87.1, "vl-cmu-cd": 74.4}
)
TABLES: dict[str, dict[str, list[Row]]] = {
    "terdnet": {
        "main": [
            Row(
                "TERDNet", {}, {"vl-cmu-cd": 83.4, "tsunami": 89.5, "pscd": 80.5, "changesim": 64.7}
            )
        ],
        "encoder": [
            _terdnet("ResNet-18", 79.6, encoder="resnet18"),
            _terdnet("ResNet-50", 80.9, encoder="resnet50"),
            _terdnet("SAM ViT-B", 83.4, encoder="sam-b"),
            _terdnet("SAM ViT-L", 83.7, encoder="sam-l"),
            _terdnet("SAM ViT-H", 84.0, encoder="sam-h"),
        ],
        "pretraining": [
            _terdnet("Supervised, ImageNet", 60.0, 384, encoder="vit-b"),
            _terdnet("SAM, SA-1B", 83.4, encoder="sam-b"),
            _terdnet("MAE, ImageNet", 57.2, 224, encoder="mae-b"),
            _terdnet("DINOv2", 74.3, 784, encoder="dinov2-b"),
        ],
        "tuning": [
            _terdnet("Layer-wise decay", 77.3, tuning="full")._replace(
                recipe={"layer_decay": 0.75}
            ),
            _terdnet("LoRA", 82.9, tuning="lora"),
            _terdnet("VPT", 82.3, tuning="vpt"),
            _terdnet("Frozen", 83.4, tuning="frozen"),
        ],
        "fusion": [
            _terdnet("Features", 82.3, fusion="features"),
            _terdnet("Local correlation", 81.2, fusion="local"),
            _terdnet("Global correlation", 81.3, fusion="global"),
            _terdnet("Features and local", 83.4, fusion="both"),
        ],
        "gru": [
            _terdnet("No GRU", 79.5, gru="none"),
            _terdnet("Basic GRU", 81.9, gru="basic"),
            _terdnet("3-gate GRU", 83.4, gru="three_gate"),
        ],
        "iterations": [
            _terdnet(f"{count} iterations", f1, iterations=count)
            for count, f1 in ((3, 83.0), (5, 83.4), (7, 83.2), (10, 82.9))
        ],
    },
    "tanet": {
        "main": [_DR_TANET],
        "scope": [
            _tanet(1, 80.7, 75.5),
            _tanet(3, 88.2, 83.2),
            _tanet(5, 88.6, 83.2),
            _tanet(7, 88.5, 83.7),
        ],
        "chva": [
            _tanet(3, 88.2, 83.2),
            _tanet(3, 88.3, 83.6, chva=True),
            _tanet(5, 88.3, 83.1),
            _tanet(5, 88.4, 83.6, chva=True),
            _tanet(7, 89.0, 84.6),
            _tanet(7, 89.2, 84.7, chva=True),
        ],
        "dynamic": [
            Row(
                "Without CHVA",
                {**_DYNAMIC, "chva": False},
                {"tsunami": 89.3, "gsv": 84.8, "vl-cmu-cd": 75.5},
            ),
            _DR_TANET,
        ],
    },
}
