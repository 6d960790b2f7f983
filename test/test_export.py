import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
import torch

from samples import room, with_carton
from terdnet_ros.config import ModelConfig
from terdnet_ros.detection.detector import Detector
from terdnet_ros.errors import ModelError
from terdnet_ros.models.weights import load_model, save_weights
from terdnet_ros.runtime.export import departure_from_torch
from terdnet_ros.runtime.loading import compiled, fingerprint_model
from terdnet_ros.timing import STAGES

FAST = ModelConfig(model="terdnet-fast", device="cpu")


def mask(config):
    return Detector(config).detect(room(), with_carton(room(38))[0]).mask


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(compiled(FAST, int8=True), tmp_path / "export")


def test_an_export_gives_the_models_mask_and_overwrites_nothing(terdnet, tmp_path):
    command = ("export", "--model", FAST.model, "--out", tmp_path / "onnx")
    status, printed = terdnet(*command)
    assert status == 0 and "differ from torch's" in printed
    for name in ("encoder.onnx", "decoder.onnx"):
        onnx.checker.check_model(path := tmp_path / "onnx" / name, full_check=True)
        graph = onnx.load(path).graph
        images = {given.name for given in graph.input if given.name.endswith("image")}
        # TensorRT takes uint8 only as an input.
        assert {n.op_type for n in graph.node if images & set(n.input)} <= {"Cast", "Shape"}
        assert b"terdnet_ros/models" not in path.read_bytes()
    found = mask(ModelConfig(model=str(tmp_path / "onnx"), device="cpu"))
    assert found.any()
    np.testing.assert_array_equal(found, mask(FAST.model_copy(update={"precision": "float32"})))
    status, printed = terdnet(*command)
    assert status == 1 and "exists" in printed


@pytest.mark.parametrize(("model", "weights"), [("terdnet-fast", 11e6), ("terdnet-sam-b", 85e6)])
def test_int8_reaches_every_layer_of_the_encoder(model, weights):
    graph = onnx.load(compiled(ModelConfig(model=model), int8=True) / "encoder.onnx").graph
    integers = sum(np.prod(t.dims) for t in graph.initializer if t.data_type == t.INT8)
    assert integers == pytest.approx(weights, rel=0.05)


@pytest.mark.parametrize(
    ("changed", "facts", "message"),
    [
        (["decoder"], {"fingerprint": "other"}, "not from one"),
        (["encoder", "decoder"], {"terdnet_format": "99"}, "upgrade terdnet_ros"),
    ],
)
def test_graphs_that_do_not_belong_are_refused(copy, changed, facts, message):
    for path in (copy / f"{name}.onnx" for name in changed):
        graph = onnx.load(path)
        onnx.helper.set_model_props(graph, {p.key: p.value for p in graph.metadata_props} | facts)
        onnx.save(graph, path)
    with pytest.raises(ModelError, match=message):
        Detector(ModelConfig(model=str(copy)))


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_warm_start_loads_no_torch_and_leaves_no_trace_of_telemetry(runtime, tmp_path):
    if not find_spec(runtime):
        pytest.skip(f"needs {runtime}")
    compiled(FAST, int8=True)
    code = (
        "import sys; from terdnet_ros.detection.detector import Detector, ModelConfig;"
        f"Detector(ModelConfig(model='terdnet-fast', device='cpu', runtime='{runtime}'));"
        "print('torch' in sys.modules)"
    )
    # The runtime's telemetry would store an identifier there. It is silent wherever CI is set.
    home = {"HOME": str(tmp_path), "TERDNET_CACHE": os.environ["TERDNET_CACHE"]}
    home["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")  # Where colcon has put the package.
    assert subprocess.check_output([sys.executable, "-c", code], env=home).strip() == b"False"
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not find_spec("openvino"), reason="needs openvino")
def test_openvino_serves_where_onnx_runtime_has_no_build(monkeypatch, tmp_path):
    (tmp_path / "cpuinfo").write_text("flags : avx2")
    monkeypatch.setattr("terdnet_ros.runtime.cpu._DESCRIPTION", tmp_path / "cpuinfo")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "OpenVINO" in Detector(FAST).engine.description
    assert departure_from_torch(compiled(FAST, int8=True), FAST) < 0.01
    with pytest.raises(ModelError, match="onnxruntime is not installed"):
        Detector(FAST.model_copy(update={"runtime": "onnxruntime"}))


def test_a_damaged_compilation_is_made_again_and_old_ones_go(copy, empty_cache):
    own = empty_cache / "models" / f"{fingerprint_model(FAST)}-int8"
    for age in range(9):
        (old := empty_cache / "models" / f"{age:032}-int8").mkdir(parents=True)
        os.utime(old, (age, age))
    shutil.copytree(copy, own)
    os.truncate(own / "encoder.onnx", 1000)
    assert mask(FAST).any()
    assert {p.name for p in own.parent.iterdir()} == {
        own.name,
        *(f"{n:032}-int8" for n in range(4, 9)),
    }


@pytest.mark.skipif(not find_spec("openvino"), reason="needs openvino")
def test_openvino_compiles_once_and_again_after_damage(copy, empty_cache):
    config = ModelConfig(model=str(copy), device="cpu", runtime="openvino")
    expected = mask(config)
    files = {path: path.stat().st_ino for path in (empty_cache / "openvino").iterdir()}
    np.testing.assert_array_equal(mask(config), expected)
    assert len(files) >= 2 and all(path.stat().st_ino == files[path] for path in files)
    for path in files:
        with path.open("r+b") as file:
            file.seek(path.stat().st_size // 2)
            file.write(bytes(4096))
    np.testing.assert_array_equal(mask(config), expected)
    assert all(path.stat().st_ino != files[path] for path in files)


def test_compiling_takes_nothing_from_the_working_directory(empty_cache, tmp_path, monkeypatch):
    (tmp_path / "onnx.py").write_text("raise SystemExit('shadowed')")
    (tmp_path / "encoder.safetensors").write_text("damaged")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelError, match="does not hold timm's"):
        compiled(ModelConfig(model=FAST.model, encoder_weights="encoder.safetensors"), int8=True)
    assert not list((empty_cache / "models").iterdir())


def test_new_weights_under_an_old_name_are_not_taken_for_the_old(tmp_path):
    model, config = load_model(FAST.model), ModelConfig(model=str(tmp_path / "w.safetensors"))
    save_weights(tmp_path / "w.safetensors", model.spec, model.decoder.state_dict())
    first = fingerprint_model(config)
    torch.nn.init.zeros_(model.decoder.refiner.guide.bias)
    save_weights(tmp_path / "w.safetensors", model.spec, model.decoder.state_dict())
    assert fingerprint_model(config) != first


def test_a_cache_that_cannot_be_made_costs_only_time(empty_cache, caplog):
    empty_cache.write_text("not a folder")
    assert mask(FAST).any()
    assert "TERDNET_CACHE" in caplog.text


def test_the_benchmark_accounts_for_a_whole_frame(terdnet):
    settings = ("--model", FAST.model, "--precision", "float32", "--frames", 3, "--no-baseline")
    status, printed = terdnet("bench", *settings, "--json")
    runs = json.loads(printed)["runs"]
    assert status == 0 and [run["name"] for run in runs] == ["as set", "cold cache"]
    assert runs[0]["route_f1"] == runs[1]["route_f1"] > 80
    assert tuple(runs[0]["stages"]) == STAGES
    assert all(spread["p95"] > 0 for spread in runs[0]["stages"].values())
