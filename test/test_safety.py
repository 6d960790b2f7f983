"""Files run nothing, names stay text, and only a pinned download uses the network."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from samples import ROOT
from stage import BOX, drive, lap, write_bag
from terdnet_ros.errors import ModelError
from terdnet_ros.models import hub
from terdnet_ros.models.encoders import ENCODERS, make_encoder

WITHOUT_SOCKETS = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
from terdnet_ros.cli.main import main
main()
"""


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_runs_nothing_as_model_checkpoint_or_encoder(terdnet, tmp_path):
    torch.save({"model": Payload(tmp_path / "ran")}, pickled := tmp_path / "weights.pth")
    assert terdnet("export", "--model", pickled, "--out", tmp_path / "a")[0] == 1
    assert terdnet("import", pickled, "--out", tmp_path / "b")[0] == 1
    for encoder in ("sam-b", "resnet18"):
        with pytest.raises(ModelError, match="does not hold"):
            make_encoder(encoder, pickled)
    assert not (tmp_path / "ran").exists()


def test_names_stay_text_in_the_map_and_the_report_and_no_socket_is_opened(terdnet, tmp_path):
    name = "'); DROP TABLE keyframes; --<img src=x onerror=alert(1)>[bold]"
    drive(lap(0)[:2], "map", appearance=name)
    assert f"appearance '{name}': 2 keyframes" in terdnet("map", "info")[1]
    bag = write_bag(tmp_path / "bag", lap(1, [BOX])[:2]).rename(tmp_path / name)
    hub.fetch_weights("dinov2-s")
    arguments = ["patrol", bag, "--model", "terdnet-fast", "--out", tmp_path / "run"]
    subprocess.run([sys.executable, "-c", WITHOUT_SOCKETS, *arguments], check=True)
    page = (tmp_path / "run" / "report.html").read_text()
    assert ("&lt;img src=x" in page, "<img src=x" in page) == (True, False)


def test_a_download_is_asked_for_by_commit_and_refused_if_its_hash_differs(monkeypatch):
    asked = []
    monkeypatch.setattr(hub.Source, "cached", lambda _: None)
    monkeypatch.setattr(
        hub, "hf_hub_download", lambda *_, revision: asked.append(revision) or ROOT / "LICENSE"
    )
    for encoder in ENCODERS:
        with pytest.raises(ModelError, match=r"SHA-256 differs|No hash is pinned"):
            hub.fetch_weights(encoder)
    assert {len(commit) for commit in asked} == {40}


def test_with_no_network_and_no_cache_the_message_says_which_file_goes_where(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    code = "from terdnet_ros.models.hub import fetch_weights; fetch_weights('sam-b')"
    ended = subprocess.run(
        [sys.executable, "-c", code], env=offline, capture_output=True, text=True
    )
    message = ended.stderr.splitlines()[-1]
    assert "ModelError" in message
    assert "sam-vit-base/resolve/70c1a07" in message
    assert "encoder_weights" in message
