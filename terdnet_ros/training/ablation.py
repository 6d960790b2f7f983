"""Training and scoring each row of a table."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from terdnet_ros.config import ModelConfig, validated
from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import InputError
from terdnet_ros.evaluation.metrics import Scores, average, score
from terdnet_ros.evaluation.pairs import by_network_alone, try_pair
from terdnet_ros.sources.datasets import Sets, for_scoring, of_split
from terdnet_ros.sources.pairs import FOLDS
from terdnet_ros.training.data import identity_of
from terdnet_ros.training.material import Material
from terdnet_ros.training.recipe import Recipe
from terdnet_ros.training.splits import Progress
from terdnet_ros.training.tables import TABLES, Row
from terdnet_ros.training.team import Team
from terdnet_ros.training.trainer import Trainer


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
    team: Team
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
            for recipe, file in zip(recipes, files, strict=True) if self.team.leads else ():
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
        sets = {} if isinstance(self.data, Material) else of_split(self.data, "test", fold)
        if not sets or any(not pair.split_in(fold) for own in sets.values() for pair in own):
            raise InputError("The data has no test split. Give --test, or a fold in the recipe.")
        return sets

    def _trained(self, recipe: Recipe) -> Path:
        origin = recipe.model_dump_json(), identity_of(self.data), str(self.config.encoder_weights)
        file = self.out / f"{hashlib.sha256(repr(origin).encode()).hexdigest()[:12]}.safetensors"
        if not self.team.leaders(file.exists()):
            trainer = Trainer(
                recipe, self.out / "work", self.team, self.config.encoder_weights, file.stem
            )
            trainer.run(self.data, file, self.progress)
        return file

    def _scored(self, file: Path, sets: Sets) -> dict[str, Scores]:
        """A benchmark is scored as in the papers. Made-up scenes train for the whole detector."""
        own = {"model": str(file), "runtime": "torch", "precision": "float32"}
        detector = Detector(self.config.model_copy(update=own | {"device": str(self.team.device)}))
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
