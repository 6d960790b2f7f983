import shutil
from pathlib import Path

import pytest
from hypothesis import settings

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
    """The shipped model with its defaults. The first use downloads SAM."""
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
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data is not beside this checkout")
    return folder
