import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from samples import ROOT, noise
from terdnet_ros.errors import ModelError
from terdnet_ros.frames import image_size
from terdnet_ros.models.catalogue import FORMAT_VERSION, shipped_weights
from terdnet_ros.models.spec import Architecture, ModelSpec
from terdnet_ros.models.terdnet import Decoder
from terdnet_ros.models.weights import load_model, save_weights
from terdnet_ros.runtime.torch_engine import TorchEngine

NARROW = Architecture(projected=2, fused=4, hidden=2, upsampler=(4, 3, 2, 2))
SPEC = ModelSpec(architecture=NARROW, working_pixels=64 * 96, threshold=0.7)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "decoder.safetensors"


def test_a_decoder_and_its_spec_come_back(path):
    decoder = Decoder(768, NARROW)
    save_weights(path, SPEC, decoder.state_dict())
    model = load_model(str(path))
    assert model.spec == SPEC
    torch.testing.assert_close(model.decoder.state_dict(), decoder.state_dict(), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("version", "working"), [(1, (70, 56)), *((n, (80, 48)) for n in range(2, FORMAT_VERSION + 1))]
)
def test_a_file_of_each_format_gives_the_scores_that_it_gave_then(version, working):
    folder = ROOT / "test" / "fixtures" / f"weights_format_{version}"
    model, expected = (
        load_model(str(folder / "decoder.safetensors")),
        np.load(folder / "scores.npy"),
    )
    engine = TorchEngine(model, torch.device("cpu"), torch.float32)
    scores = engine.compare(*(engine.encode(noise(seed, image_size(expected))) for seed in (0, 1)))
    np.testing.assert_allclose(scores, expected, atol=1e-3)
    assert (engine.spec.threshold, engine.spec.outline) == (0.6, 1)
    assert image_size(engine.shrink(noise(0, (640, 480)))) == working


def test_a_model_without_trained_weights_refuses():
    with pytest.raises(ModelError, match=r"No trained model .* terdnet-sam-b"):
        load_model("terdnet-sam-h")


@pytest.mark.parametrize(
    ("metadata", "complaint"),
    [
        (None, "not a terdnet_ros weights file"),
        ({"terdnet_format": "one"}, "not a terdnet_ros weights file"),
        ({"terdnet_format": "99"}, "upgrade"),
        ({"terdnet_format": "1", "spec": ModelSpec().model_dump_json()}, "does not fit"),
    ],
)
def test_a_foreign_or_newer_file_is_explained(path, metadata, complaint):
    save_weights(path, SPEC, Decoder(768, NARROW).state_dict())
    save_file({name: tensor.clone() for name, tensor in load_file(path).items()}, path, metadata)
    with pytest.raises(ModelError, match=complaint):
        load_model(str(path))


def test_nan_weights_are_refused(path):
    decoder = Decoder(768, NARROW)
    decoder.gru.down.U.weight.data[0] = torch.nan
    save_weights(path, SPEC, decoder.state_dict())
    with pytest.raises(ModelError, match="NaN"):
        load_model(str(path))


@pytest.mark.parametrize("size", [(640, 480), (1280, 720), (224, 1024), (9000, 40)])
def test_the_working_size_is_whole_tokens_within_sams_tables(size):
    width, height = ModelSpec(working_pixels=384 * 288).working_size(*size, 16)
    assert width % 16 == height % 16 == 0
    assert max(width, height) <= 1024
    assert width * height < 1.1 * 384 * 288


def test_shipped_weights_stay_small():
    assert 0 < sum(path.stat().st_size for path in shipped_weights().values()) < 40e6
