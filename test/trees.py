"""Small data sets in the benchmarks' layouts. In every pair, a block on the left has changed."""

import numpy as np

from terdnet_ros.images import write_image


def block(size=(64, 32), share=0.25):
    mask = np.zeros(size[::-1], bool)
    mask[:, : int(share * size[0])] = True
    return mask


def write_pair(t0, t1, mask_file, colour=255, background=0, mask=None):
    mask = block() if mask is None else mask
    rng = np.random.default_rng([*t1.name.encode()])
    before = rng.integers(120, size=(*mask.shape, 3), dtype=np.uint8)
    write_image(t0, before)
    write_image(t1, np.where(mask[..., None], before + 130, before))
    write_image(mask_file, np.where(mask[..., None], np.full(3, colour), background).astype("u1"))


def folders(root, stems, masks="mask", suffixes=(".png", ".png"), **style):
    for stem in stems:
        images = (root / visit / f"{stem}{suffixes[0]}" for visit in ("t0", "t1"))
        write_pair(*images, root / masks / f"{stem}{suffixes[1]}", **style)
    return root


def pcd(root, numbers=range(10), **style):
    stems = [f"{number:08}" for number in numbers]
    return folders(root, stems, "ground_truth", (".jpg", ".bmp"), colour=0, background=255, **style)


def vl_cmu_cd_raw(root, sequences):
    for folder in (root / f"{sequence:03}" for sequence in sequences):
        for frame in ("00", "01"):
            images = (folder / "RGB" / f"{visit}_{frame}.png" for visit in (1, 2))
            sky = 255 * (np.arange(64) > 40)[:, None]
            write_pair(*images, folder / "GT" / f"gt{frame}.png", (0, 0, 255), sky)
    return root


def changesim(root, split, warehouse, sequence="Seq_0"):
    folder = root / "Query" / f"Query_Seq_{split}" / f"Warehouse_{warehouse}" / sequence
    for name in ("2.png", "10.png"):
        parts = ("t0/rgb", "rgb", "change_segmentation")
        write_pair(*(folder / part / name for part in parts), colour=(81, 38, 0))
    return folder
