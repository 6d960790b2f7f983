"""Input past a stated limit is refused, in a process whose memory and time are capped."""

import os
import resource
import struct
import subprocess
import sys
import zlib

import cv2
import pytest

from samples import noise, pose, sample
from terdnet_ros.errors import NoPoseError
from terdnet_ros.inputs.tf import MAX_DEPTH, MAX_FRAMES, TransformTree

_BYTES, _CPU_SECONDS = 2**30, 60
REFUSED = """
import sys
from pathlib import Path
import numpy as np
from safetensors.numpy import save_file
from terdnet_ros.detection.quality import check_usable
from terdnet_ros.errors import TerdnetError
from terdnet_ros.inputs.tf import Sample
from terdnet_ros.inputs.tf import TransformTree
from terdnet_ros.models.catalogue import read_spec
from terdnet_ros.config import read_settings
from terdnet_ros.images import read_rgb

def chain(links):
    tree, link = TransformTree(1), Sample(0, (0, 0, 1), (0, 0, 0, 1))
    for n in range(links):
        tree.add(str(n), str(n + 1), link, static=True)
    tree.lookup("0", str(links), 0, final=True)

def weights(spec):
    save_file({"a": np.zeros(1)}, "w", {"terdnet_format": "4", "spec": spec})
    read_spec(Path("w"))

for attempt in sys.argv[1:]:
    try:
        eval(attempt)
    except TerdnetError as error:
        print(*str(error).split())
"""


def png_of(width, height):
    """Only its header has that size."""
    png = bytearray(cv2.imencode(".png", noise())[1].tobytes())
    png[16:24] = struct.pack(">II", width, height)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    return png


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (_BYTES, _BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS))


def test_each_limit_is_named_within_a_gigabyte_and_a_minute(tmp_path):
    sizes = {"vast": (30_000, 30_000), "large": (9000, 9000), "long": (20_000, 40)}
    for name, size in sizes.items():
        (tmp_path / f"{name}.png").write_bytes(png_of(*size))
    with (tmp_path / "a_bag").open("wb") as sparse:
        sparse.truncate(4 * _BYTES)
    (tmp_path / "nested.yaml").write_text("a: " + "[" * 2000)
    complaints = {
        **{f"read_rgb(Path('{name}.png'))": "80 megapixels" for name in sizes},
        "read_rgb(Path('a_bag'))": "80 megapixels",
        "check_usable(np.broadcast_to(np.uint8(0), (50_000, 50_000, 3)))": "16384 px",
        "read_settings(Path('a_bag'))": "over 1 MB",
        "read_settings(Path('nested.yaml'))": "Cannot read",
        "chain(200_000)": "limit of 200 links",
        """weights('{"architecture": {"hidden": 1000000}}')""": "2048",
    }
    command = [sys.executable, "-c", REFUSED, *complaints]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # Each thread reserves memory.
    said = subprocess.check_output(
        command, cwd=tmp_path, env=environment, preexec_fn=capped, text=True
    )
    for complaint, line in zip(complaints.values(), said.splitlines(), strict=True):
        assert complaint in line


def test_a_tf_tree_at_the_limit_of_depth_is_followed():
    tree = TransformTree(1)
    for n in range(MAX_DEPTH + 1):
        tree.add(str(n), str(n + 1), sample(0, pose(1)), static=True)
    assert tree.lookup("0", str(MAX_DEPTH), 0, final=True)[0, 3] == pytest.approx(MAX_DEPTH)
    with pytest.raises(NoPoseError, match="limit"):
        tree.lookup("0", str(MAX_DEPTH + 1), 0, final=True)


def test_ever_new_tf_frames_push_out_each_other_and_not_the_camera():
    tree, link = TransformTree(1), sample(0, pose(1))
    tree.add("map", "camera", link, static=True)
    for n in range(2 * MAX_FRAMES):
        tree.add("camera", f"tag {n}", link, static=False)
        assert n % 1000 or tree.connects("map", "camera")
    assert not tree.connects("map", "tag 0")
