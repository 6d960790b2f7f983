"""What a run learns from: photos to make scenes of, or labelled pairs."""

from pathlib import Path

from terdnet_ros.sources.datasets import Sets, labelled_sets
from terdnet_ros.sources.pairs import Polarity
from terdnet_ros.training.material import Material
from terdnet_ros.training.recipe import Recipe


def open_data(root: Path, recipe: Recipe, polarity: Polarity | None = None) -> Material | Sets:
    """Of several sets, those that are named for the recipe's benchmark."""
    if (root / "photos").is_dir():
        return Material(root, recipe)
    sets = labelled_sets(root, polarity=polarity)
    own = {n: pairs for n, pairs in sets.items() if recipe.benchmark in n.lower().split("/")}
    return own or sets


def identity_of(data: Material | Sets) -> list[tuple[str, int]]:
    """The same on another machine, or once the data has moved."""
    if isinstance(data, Material):
        return data.files
    return [(f"{p.t1.name} {p.palette}", p.t1.stat().st_size) for own in data.values() for p in own]
