"""Finding labelled pairs in the layouts that the public benchmarks come in."""

import logging
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from terdnet_ros.errors import InputError
from terdnet_ros.frames import resized
from terdnet_ros.images import read_rgb
from terdnet_ros.inputs.pairs import FOLDS, LabelledPair, Polarity, Split, images_by_stem, read_mask

_LOG = logging.getLogger(__name__)
_SAMPLED, _SIZE = 24, (128, 96)
_SURELY_CHANGE = 0.4  # A smaller share of a set's pixels is not its background.
_CLEARLY = 1.15
Sets = dict[str, list[LabelledPair]]
_SPLITS: dict[str, Split] = {
    "train": "train",
    "val": "validation",
    "validation": "validation",
    "test": "test",
}
_VL_CMU_CD_TESTS = {
    *(0, 6, 7, 9, 12, 23, 24, 25, 27, 28, 32, 34, 36, 38, 39, 45, 47, 48, 50, 56, 58, 60, 61, 64),
    *(66, 69, 76, 77, 81, 82, 85, 92, 93, 94, 95, 97, 100, 106, 107, 112, 113, 117, 119, 120),
    *(125, 129, 132, 134, 135, 139, 142, 144, 145, 150),
}
_FIRST_TEST_WAREHOUSE = 6
_CROPS_OF_A_PANORAMA = 60


def detect_polarity(pairs: Sequence[LabelledPair]) -> Polarity:
    """Change is the smaller part of a set, and the part in which t0 and t1 differ more."""
    pairs = pairs[:: len(pairs) // _SAMPLED + 1]
    white = np.array([read_mask(pair.masks[0], _SIZE) for pair in pairs])
    if white.mean() < _SURELY_CHANGE or white.all():
        return "white"
    differences = np.array(
        [cv2.absdiff(*(resized(read_rgb(path), _SIZE) for path in (p.t0, p.t1))) for p in pairs]
    )
    under_white, under_black = (differences[part].mean() + 1 for part in (white, ~white))
    folder = pairs[0].masks[0].parent
    if under_white > _CLEARLY * under_black:
        return "white"
    if under_black > _CLEARLY * under_white and white.mean() > 0.5:
        _LOG.info("In %s, black is taken for change.", folder)
        return "black"
    raise InputError(
        f"Cannot tell whether white or black marks change in {folder}: {white.mean():.0%} of the "
        f"pixels are white, and the images differ by {under_white:.0f} levels there and by "
        f"{under_black:.0f} elsewhere. Give --polarity."
    )


def labelled_sets(root: Path, *, need_masks: bool = True, polarity: Polarity | None = None) -> Sets:
    """All at or below `root`, by relative path. Without `need_masks`, a set may have no masks."""
    sets: Sets = defaultdict(list)
    for folder, children in _folders(root):
        if "t1" in children:
            found = _in_folders(folder, need_masks, polarity)
        elif {"RGB", "GT"} <= children:
            found = _vl_cmu_cd_sequence(folder)
        elif {"rgb", "change_segmentation"} <= children:
            found = _changesim_sequence(folder)
        else:
            continue
        for name, pair in found:
            sets[name or folder.relative_to(root).as_posix()].append(pair)
    if not sets:
        raise InputError(
            f"No folder with images in t0/, t1/ and mask/ was found under {root}, and no layout "
            "of VL-CMU-CD, PCD, PSCD or ChangeSim."
        )
    return dict(sorted(sets.items()))


def select_split(sets: Sets, split: Split, fold: int | None) -> Sets:
    """Pairs that belong to no split count as training and as test pairs."""
    wanted = (split,) if split == "validation" else (split, "")
    kept = {name: [p for p in own if p.split_in(fold) in wanted] for name, own in sets.items()}
    return {name: pairs for name, pairs in kept.items() if pairs}


def for_scoring(sets: Sets, split: Split | None, fold: int | None) -> Sets:
    """Without `split`, the test pairs if there is a test split, and otherwise all."""
    pairs = [pair for own in sets.values() for pair in own]
    if not split and fold is None and not any(pair.split == "test" for pair in pairs):
        return sets
    if not (chosen := select_split(sets, split or "test", fold)):
        raise InputError(f"No pair belongs to the {split or 'test'} split that was asked for.")
    if (count := sum(map(len, chosen.values()))) < len(pairs):
        _LOG.info("Scoring the %d %s pairs of %d.", count, split or "test", len(pairs))
    return chosen


def _folders(root: Path) -> Iterator[tuple[Path, set[str]]]:
    """With their subfolders' names. Data sets are often links, which may also lead in a circle."""
    for name, children, _ in os.walk(root, followlinks=True):
        folder = Path(name)
        yield folder, set(children)
        inside = (folder, *folder.parents[: len(folder.relative_to(root).parts)])
        above = {path.resolve() for path in inside}
        children[:] = sorted(c for c in children if (folder / c).resolve() not in above)


def _in_folders(
    folder: Path, need_masks: bool, polarity: Polarity | None
) -> list[tuple[str, LabelledPair]]:
    """PCD, PSCD, ChangeVPR, binary VL-CMU-CD, and anyone's own pairs."""
    t0, t1, ignore = (images_by_stem(folder / name) for name in ("t0", "t1", "ignore"))
    choices = (["ground_truth"], ["mask"], ["gt"], ["mask_t0", "mask_t1"])
    names = next((names for names in choices if images_by_stem(folder / names[0])), [])
    masks = [images_by_stem(folder / name) for name in names or ["mask"] * need_masks]
    if incomplete := sorted(set(t1) - set(t0).intersection(*masks)):
        wanted = " or ".join(f"{name}/" for name in ("t0", *(names or ["mask"])))
        raise InputError(f"In {folder}, t1/{incomplete[0]} has no partner in {wanted}.")
    whole = folder.resolve()
    pairs = [
        _placed(LabelledPair(t0[s], t1[s], tuple(m[s] for m in masks), ignore.get(s)), whole)
        for s in t1
    ]
    if pairs and masks:
        is_original_pcd = names == ["ground_truth"] and pairs[0].masks[0].suffix.lower() == ".bmp"
        palette = polarity or ("black" if is_original_pcd else detect_polarity(pairs))
        pairs = [replace(pair, palette=palette) for pair in pairs]
    return [("", pair) for pair in pairs]


def _placed(pair: LabelledPair, folder: Path) -> LabelledPair:
    """With its split, its fold, and the place that it shares with other pairs."""
    stem, split = pair.t1.stem, _SPLITS.get(folder.name.lower(), "")
    if any("changevpr" in part.lower() for part in folder.parts[-3:]):
        return replace(pair, split="test", place=stem)
    if turned := re.fullmatch(r"(\d+)_1_\d+_\d", stem):
        split = split or _vl_cmu_cd_split(turned[1])
        return replace(pair, split=split, place=turned[1], is_augmented=True)
    number = int(stem) if stem.isdecimal() else None
    if split and number is not None and (crops := re.fullmatch(r"set(\d)", folder.parent.name)):
        place = str(number // _CROPS_OF_A_PANORAMA)
        return replace(pair, split=split, fold=int(crops[1]), place=place, is_augmented=True)
    fold = zlib.crc32(os.fsencode(stem)) % FOLDS if number is None else number % 10 // 2
    return replace(pair, split=split, fold=None if split else fold, place=stem)


def _vl_cmu_cd_split(sequence: str) -> Split:
    return "test" if sequence.isdecimal() and int(sequence) in _VL_CMU_CD_TESTS else "train"


def _vl_cmu_cd_sequence(folder: Path) -> list[tuple[str, LabelledPair]]:
    images, whole, pairs = images_by_stem(folder / "RGB"), folder.resolve(), []
    split = _SPLITS.get(whole.parent.name.lower()) or _vl_cmu_cd_split(whole.name)
    for stem, mask in images_by_stem(folder / "GT").items():
        t0, t1 = (_partner(images, f"{n}_{stem.removeprefix('gt')}", mask) for n in (1, 2))
        pair = LabelledPair(t0, t1, (mask,), None, "sky", split, place=whole.name)
        pairs.append((f"vl-cmu-cd/{split}", pair))
    return pairs


def _changesim_sequence(folder: Path) -> list[tuple[str, LabelledPair]]:
    """The papers score the sequences without dust or darkness, so those are sets of their own."""
    t0, t1 = (images_by_stem(folder / name) for name in ("t0/rgb", "rgb"))
    warehouse, sequence = folder.resolve().parts[-2:]
    number = re.fullmatch(r"Warehouse_(\d+)", warehouse)
    split: Split = "train" if number and int(number[1]) < _FIRST_TEST_WAREHOUSE else "test"
    condition = "".join(re.findall(r"_(?:dust|dark)$", sequence))
    masks = images_by_stem(folder / "change_segmentation")
    return [
        (
            f"changesim{condition}/{split}",
            LabelledPair(
                _partner(t0, stem, path),
                path,
                (_partner(masks, stem, path),),
                None,
                "white",
                split,
                place=warehouse,
            ),
        )
        for stem, path in sorted(t1.items(), key=lambda item: (len(item[0]), item[0]))
    ]


def _partner(images: dict[str, Path], stem: str, of: Path) -> Path:
    if stem not in images:
        raise InputError(f"{of} has no partner named {stem}.")
    return images[stem]
