"""Training and scoring each row of a table."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from terdnet_ros.config import ModelConfig, validated
from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.datasets import Sets, for_scoring, select_split
from terdnet_ros.evaluation.metrics import Scores, average, score
from terdnet_ros.evaluation.pairs import by_network_alone, try_pair
from terdnet_ros.inputs.pairs import FOLDS
from terdnet_ros.training.dataset import Progress
from terdnet_ros.training.distributed import ProcessGroup
from terdnet_ros.training.material import Material, identify_data
from terdnet_ros.training.recipe import Recipe
from terdnet_ros.training.trainer import Trainer

_DYNAMIC = {"scopes": (7, 5, 3, 1)}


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


@dataclass(frozen=True)
class Line:
    table: str
    row: str
    set: str
    scores: Scores
    paper: float
    paper_benchmark: str
    weights: list[str]

    @property
    def paper_in_words(self) -> str:
        metric = "mIoU" if self.paper_benchmark in ("pscd", "changesim") else "F1"
        return f"{metric} {self.paper} on {self.paper_benchmark}"


@dataclass(frozen=True)
class Ablation:
    """A run that has its weights in `out` is not repeated, whichever table asks for it."""

    recipe: Recipe
    data: Material | Sets
    test: Sets | None  # Or else the test split of the data.
    out: Path
    processes: ProcessGroup
    config: ModelConfig
    progress: Progress

    def run(self, tables: Sequence[str]) -> Iterator[Line]:
        """Only the team's leader gets lines."""
        known = TABLES[self.recipe.architecture.network]
        if unknown := [name for name in tables if name not in known]:
            raise InputError(
                f"For this recipe's network, choose from {', '.join(known)}; not {unknown[0]}."
            )
        # All that can be refused is, before the first hours of training.
        plans = [(t, row, self._recipes_for(row)) for t in tables for row in known[t]]
        tests = {recipe.fold: self._test_sets(recipe.fold) for recipe in plans[0][2]}
        for table, row, recipes in plans:
            files, by_set = [self._trained(recipe) for recipe in recipes], defaultdict(list)
            for recipe, file in zip(recipes, files, strict=True) if self.processes.leads else ():
                for name, scores in self._scored(file, tests[recipe.fold]).items():
                    by_set[name].append(scores)
            for name, folds in by_set.items():
                benchmark = self._benchmark_of(name, row)
                weights = [file.name for file in files]
                yield Line(
                    table, row.name, name, average(folds), row.paper[benchmark], benchmark, weights
                )

    def _recipes_for(self, row: Row) -> list[Recipe]:
        """One for each fold, where the recipe is of a data set that has folds."""
        values = self.recipe.model_dump()
        changes = {k: v for k, v in row.recipe.items() if k != "epochs"}
        if self.recipe.epochs and "epochs" in row.recipe:
            changes["epochs"] = min(self.recipe.epochs, row.recipe["epochs"])
        values |= {**changes, "architecture": {**values["architecture"], **row.architecture}}
        pairs = (
            [] if isinstance(self.data, Material) else [p for s in self.data.values() for p in s]
        )
        has_folds = self.recipe.fold is not None and any(p.fold is not None for p in pairs)
        tested = [k for k in range(FOLDS) if any(p.split_in(k) == "test" for p in pairs)]
        return [validated(Recipe, values | {"fold": k}) for k in (tested if has_folds else [None])]

    def _test_sets(self, fold: int | None) -> Sets:
        if self.test:
            return for_scoring(self.test, None, None)
        sets = {} if isinstance(self.data, Material) else select_split(self.data, "test", fold)
        if not sets or any(not pair.split_in(fold) for own in sets.values() for pair in own):
            raise InputError("The data has no test split. Give --test, or a fold in the recipe.")
        return sets

    def _trained(self, recipe: Recipe) -> Path:
        origin = (
            recipe.model_dump_json(),
            identify_data(self.data),
            str(self.config.encoder_weights),
        )
        file = self.out / f"{hashlib.sha256(repr(origin).encode()).hexdigest()[:12]}.safetensors"
        if not self.processes.leaders(file.exists()):
            trainer = Trainer(
                recipe, self.out / "work", self.processes, self.config.encoder_weights, file.stem
            )
            trainer.run(self.data, file, self.progress)
        return file

    def _scored(self, file: Path, sets: Sets) -> dict[str, Scores]:
        """A benchmark is scored as in the papers. Made-up scenes train for the whole detector."""
        own = {"model": str(file), "runtime": "torch", "precision": "float32"}
        detector = Detector(
            self.config.model_copy(update=own | {"device": str(self.processes.device)})
        )
        is_made_up = isinstance(self.data, Material)
        detect = detector.detect if is_made_up else by_network_alone(detector)
        scored = {}
        for name, pairs in sets.items():
            numbers = self.progress(range(len(pairs)), "Scoring")
            scored[name] = score([try_pair(detect, pairs[n]).counts for n in numbers])
        if is_made_up:
            return {"mean of sets": average(list(scored.values()))}
        # PCD's crops come in a folder for each fold.
        return {
            "/".join(p for p in n.split("/") if not p.removeprefix("set").isdigit()): s
            for n, s in scored.items()
        }

    def _benchmark_of(self, set_name: str, row: Row) -> str:
        """Without a figure for this one, that of the row's first."""
        named = [name for name in ("tsunami", "gsv") if name in set_name.lower()]
        return next(
            name for name in (*named, self.recipe.benchmark, *row.paper) if name in row.paper
        )
