import cv2
import numpy as np
import pytest
import torch

from samples import f1, room, with_carton
from terdnet_ros.config import ModelConfig
from terdnet_ros.errors import ModelError
from terdnet_ros.models.weights import load_model
from terdnet_ros.runtime.devices import is_x86
from terdnet_ros.runtime.loading import load_engine
from terdnet_ros.runtime.onnx_graph import runs_on_gpu
from terdnet_ros.runtime.torch_engine import DecoderModule, EncoderModule

SAM, FAST = "terdnet-sam-b", "terdnet-fast"
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_onnx_cuda = pytest.mark.skipif(not runs_on_gpu(), reason="needs onnxruntime-gpu")
needs_x86 = pytest.mark.skipif(not is_x86(torch.device("cpu")), reason="needs AVX2")


def pair(size=(256, 192)):
    images = (room(), with_carton(room(38))[0])
    return [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images]


def as_trained(model, images):
    """float32, with nothing folded or cached."""
    return model.compare(*(model.encode(torch.from_numpy(i)[None]) for i in images))[0].numpy()


@pytest.fixture(scope="module")
def plain_scores():
    return {name: as_trained(load_model(name), pair()) for name in (SAM, FAST)}


def scores(engine, images):
    return engine.compare(*map(engine.encode, images))


def engine_for(model, device="cpu", runtime="auto", precision="auto"):
    return load_engine(
        ModelConfig(model=model, device=device, runtime=runtime, precision=precision)
    )


@pytest.mark.parametrize(
    ("name", "runtime"),
    [
        (SAM, "onnxruntime"),
        (FAST, "onnxruntime"),
        (FAST, "torch"),
        pytest.param(SAM, "openvino", marks=needs_x86),
        pytest.param(FAST, "openvino", marks=needs_x86),
    ],
)
def test_float32_is_exact_in_every_shape(name, runtime):
    engine, model = engine_for(name, "cpu", runtime, "float32"), load_model(name)
    # Past a window of SAM's in each direction, and the least there is.
    for size in ((240, 48), (32, 240), (32, 32), *[(1024, 32)] * (name == FAST)):
        images = pair(size)
        np.testing.assert_allclose(scores(engine, images), as_trained(model, images), atol=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        (SAM, "cpu", "onnxruntime", "int8"),
        (FAST, "cpu", "onnxruntime", "int8"),
        pytest.param((SAM, "cpu", "openvino", "int8"), marks=needs_x86),
        pytest.param((FAST, "cpu", "openvino", "int8"), marks=needs_x86),
        (FAST, "cpu", "torch", "bfloat16"),
        pytest.param((FAST, "cpu", "torch", "int8"), marks=needs_x86),
        pytest.param((SAM, "cuda", "torch", "float16"), marks=needs_cuda),
        pytest.param((FAST, "cuda", "torch", "float16"), marks=needs_cuda),
        pytest.param((SAM, "cuda", "onnxruntime", "auto"), marks=[needs_cuda, needs_onnx_cuda]),
    ],
    ids=" ".join,
)
def test_low_precision_gives_the_same_mask(plain_scores, settings):
    engine, name, (before, after) = engine_for(*settings), settings[0], pair()
    stored = engine.from_host(before, engine.to_host(engine.encode(before)))
    found = engine.compare(stored, engine.encode(after))
    assert settings[-1] in (engine.description + " auto")
    # The fast model's scores on this carton lie close around its threshold.
    for level in (engine.spec.outline, engine.spec.threshold):
        assert f1(found > level, plain_scores[name] > level) > {SAM: 95, FAST: 90}[name]


@needs_x86
def test_a_large_working_size_gives_the_same_mask_too():
    images = pair((640, 480))
    found, plain = (
        scores(engine_for(FAST, runtime="openvino"), images),
        as_trained(load_model(FAST), images),
    )
    assert f1(found > 0.5, plain > 0.5) > 95


@pytest.mark.parametrize(
    ("flags", "runtime"),
    [
        ("avx2 vaes", "ONNX Runtime"),
        ("asimd asimddp", "ONNX Runtime"),
        pytest.param("avx2 avx_vnni", "OpenVINO", marks=needs_x86),
    ],
)
def test_the_cpus_flags_choose_the_runtime(flags, runtime, tmp_path, monkeypatch):
    (tmp_path / "cpuinfo").write_text(f"flags : {flags}")
    monkeypatch.setattr("terdnet_ros.runtime.cpu._DESCRIPTION", tmp_path / "cpuinfo")
    assert engine_for(FAST).description == f"cpu (int8, {runtime})"


@pytest.mark.parametrize("name", [SAM, FAST])
def test_int8_keeps_the_features_close(name):
    image = pair()[0]
    rounded, exact = (engine_for(name, precision=p).encode(image)[1] for p in ("int8", "float32"))
    assert np.sqrt(np.mean((rounded - exact) ** 2)) < 0.05  # Their own is 1.


@needs_cuda
def test_a_replayed_graph_leaves_earlier_features_alone_and_never_waits():
    engine, (before, after) = engine_for(FAST, "cuda"), pair()
    expected, kept = scores(engine, (before, after)), engine.encode(before)
    scores(engine, pair((128, 96)))
    torch.cuda.set_sync_debug_mode("error")
    try:
        later = engine.encode(after)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    np.testing.assert_array_equal(engine.compare(kept, later), expected)


@pytest.mark.parametrize("name", [SAM, FAST])
def test_the_network_neither_reads_from_a_gpu_nor_copies_to_it(name):
    """A CUDA graph could capture neither. Tensors without data refuse both, with no GPU."""
    model = load_model(name)
    encoder, decoder = EncoderModule(model), DecoderModule(model)
    model.encoder.half(), model.decoder.half(), model.to("meta")
    image = torch.zeros(1, 208, 272, 3, dtype=torch.uint8, device="meta")
    encoded = (image, *encoder(image))
    (probability,) = decoder(*encoded, *encoded)
    assert (probability.shape, probability.dtype) == ((1, 208, 272), torch.float32)


def test_overflow_is_an_error_not_an_empty_mask():
    engine = engine_for(FAST)
    image, *features = engine.encode(pair()[0])
    broken = [image, *(np.full_like(part, np.nan) for part in features)]
    with pytest.raises(ModelError, match="NaN"):
        engine.compare(broken, broken)


@pytest.mark.parametrize("runtime", ["auto", "openvino", "onnxruntime", "torch"])
def test_a_gpu_that_is_not_there_is_an_error(runtime):
    with pytest.raises(ModelError, match="CUDA"):
        engine_for(FAST, "cuda:99", runtime)


def test_an_unknown_device_lists_the_known_ones():
    with pytest.raises(ModelError, match="auto, cpu, cuda"):
        engine_for(FAST, "gpu")


def test_a_precision_that_the_runtime_lacks_is_an_error():
    with pytest.raises(ModelError, match="float32 or int8, not bfloat16"):
        engine_for(FAST, precision="bfloat16")
