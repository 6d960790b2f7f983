import cv2
import numpy as np
import pytest
import torch

from samples import f1, room, with_carton
from terdnet_ros.errors import ModelError
from terdnet_ros.models.weights import load_model
from terdnet_ros.runtime.devices import choose_device, is_x86
from terdnet_ros.runtime.engine import Engine

CPU = torch.device("cpu")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_x86 = pytest.mark.skipif(not is_x86(CPU), reason="needs AVX2")


@pytest.fixture(scope="module")
def pair():
    images = (room(), with_carton(room(38))[0])
    return [cv2.resize(image, (256, 192), interpolation=cv2.INTER_AREA) for image in images]


@pytest.fixture(scope="module")
def plain_scores(pair):
    """From the network as it is trained: float32, with nothing folded or cached."""
    model = load_model("terdnet-sam-b")
    return model.compare(*(model.encode(torch.from_numpy(image)[None]) for image in pair))[
        0
    ].numpy()


def scores(engine, pair):
    return engine.compare(*map(engine.encode, pair))


def test_the_float32_engine_is_exact(pair, plain_scores):
    engine = Engine(load_model("terdnet-sam-b"), CPU, torch.float32)
    np.testing.assert_allclose(scores(engine, pair), plain_scores, atol=1e-3)


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", torch.bfloat16),
        pytest.param("cpu", torch.int8, marks=needs_x86),
        pytest.param("cuda", torch.float16, marks=needs_cuda),
    ],
)
def test_low_precision_gives_the_same_mask(pair, plain_scores, device, dtype):
    engine = Engine(load_model("terdnet-sam-b"), torch.device(device), dtype)
    for level in (engine.spec.outline, engine.spec.threshold):
        assert f1(scores(engine, pair) > level, plain_scores > level) > 95


def test_overflow_is_an_error_not_an_empty_mask(pair):
    model = load_model("terdnet-sam-b")
    model.encoder.pos_embed.fill_(torch.inf)
    with pytest.raises(ModelError, match="NaN"):
        scores(Engine(model, CPU), pair)


def test_a_gpu_that_is_not_there_is_an_error():
    with pytest.raises(ModelError, match="CUDA"):
        choose_device("cuda:99" if torch.cuda.is_available() else "cuda")


def test_an_unknown_device_lists_the_known_ones():
    with pytest.raises(ModelError, match="auto, cpu, cuda"):
        choose_device("gpu")
