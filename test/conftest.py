import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import settings

from samples import room, with_carton
from terdnet_ros.images import write_image

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_ros_home(tmp_path, monkeypatch):
    """No test may touch the map of whoever runs it."""
    monkeypatch.setenv("ROS_HOME", str(tmp_path / "ros_home"))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """One for all tests, so that each model is compiled once."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TERDNET_CACHE", str(folder))
        yield
    shutil.rmtree(folder)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TERDNET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def detector():
    """The shipped model with its defaults. The first use downloads its encoder."""
    from terdnet_ros.detection.detector import Detector

    return Detector()


@pytest.fixture
def terdnet(capsys):
    """Runs the command in this process, and returns its exit status and all that it printed."""
    from terdnet_ros.cli.main import main

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return ended.value.code, printed.out + printed.err

    return run


@pytest.fixture
def colour_engine(monkeypatch):
    """Commands run the stage's stand-in network."""
    from stage import ColourEngine

    monkeypatch.setattr("terdnet_ros.detection.detector.load_engine", lambda _: ColourEngine())


@pytest.fixture
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Material for synthetic scenes."""
    root = tmp_path_factory.mktemp("material")
    for index in range(4):
        write_image(root / "photos" / f"{index}.jpg", room(5 * index))
        write_image(root / "revisits" / "room" / "door" / f"{index}.jpg", room(index))
    (root / "objects").mkdir()
    cut_out = np.dstack(with_carton(room()))[250:420, 240:410]
    cv2.imwrite(str(root / "objects" / "carton.png"), cut_out)
    return root


@pytest.fixture
def toy_encoders(monkeypatch):
    """Every encoder, narrow, with seeded random weights in place of a download."""
    import torch

    from terdnet_ros.models import encoders, sam

    from_timm = encoders._from_timm

    def seeded(make):
        def made(*arguments, **options):
            with torch.random.fork_rng():
                torch.manual_seed(0)
                return make(*arguments, **options)

        return made

    def narrow(name, weights, pretrained, **options):
        if name in encoders.TIMM_VITS:
            options |= {"embed_dim": 16, "num_heads": 2}
        elif "output_stride" in options:  # TANet's widths are fixed.
            options |= {"channels": (16, 16, 32, 32)}
        return from_timm(name, None, False, **options)

    for name, channels in zip(sam.SAM_SIZES, (16, 20, 24), strict=True):
        monkeypatch.setitem(sam.SAM_SIZES, name, (channels, sam.SAM_SIZES[name][1] // 8 * 4, 2))
    monkeypatch.setattr(encoders, "pretrained_vit", seeded(lambda name, _: sam.stock_vit(name)))
    monkeypatch.setattr(encoders, "_from_timm", seeded(narrow))
