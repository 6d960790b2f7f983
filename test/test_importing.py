"""Checkpoints with the authors' names and layouts, against their networks written out plainly."""

import os
from argparse import Namespace
from itertools import product

import pytest
import torch
from torch.nn import functional as F

from samples import noise
from terdnet_ros.models.catalogue import spec_named
from terdnet_ros.models.encoders import make_encoder
from terdnet_ros.models.upsampler import double
from terdnet_ros.models.weights import build, load_model
from test_equations import plain_correlation

IMAGES = [torch.from_numpy(noise(seed, (64, 64)))[None] for seed in (0, 1)]


class Theirs(dict):
    """Each layer gets random tensors when it is first used."""

    def conv(self, name, x, outputs, kernel=(1, 1), *, bias=False):
        if f"{name}.weight" not in self:
            layer = torch.nn.Conv2d(x.shape[1], outputs, kernel, bias=bias)
            self.update({f"{name}.{key}": t for key, t in layer.state_dict().items()})
        return F.conv2d(x, self[f"{name}.weight"], self.get(f"{name}.bias"), padding="same")

    def norm(self, name, x):
        keys = [f"{name}.{key}" for key in ("running_mean", "running_var", "weight", "bias")]
        if keys[0] not in self:
            own = x.mean((0, 2, 3)), x.var((0, 2, 3)) + 1e-3, *torch.rand(2, x.shape[1])
            self.update(zip(keys, own, strict=True))
            self[f"{name}.num_batches_tracked"] = torch.tensor(1)
        return F.batch_norm(x, *(self[key] for key in keys)).relu()


def their_terdnet(state, m0, m1, fusion, iterations):
    parts = []
    for level, (a, b) in enumerate(zip(m0, m1, strict=True)):
        if fusion == "global":
            parts.append(torch.einsum("bcij,bcyx->bjiyx", a, b).flatten(1, 2))
        if fusion in ("both", "local"):
            parts.append(plain_correlation(a, b, 4))
        if fusion in ("both", "features"):
            name = f"backbone.fusion.level_blocks.{level}.proj"
            parts += [state.conv(name, m, 64, (3, 3)) for m in (a, b)]
    x = state.conv("backbone.fusion.reduce", torch.cat(parts, 1).relu(), 512)
    x, differences = state.norm("backbone.fusion.bn", x), torch.cat(list(m0 - m1), 1)
    h = state.conv("backbone.decoder.h_reduce", m0[-1] - m1[-1], 128)
    h = state.norm("backbone.decoder.bn_h", h)

    def cell(name, axis, *inputs):
        kernel, name = {"h": (1, 5), "w": (5, 1)}[axis], f"backbone.decoder.cell.{name}_{axis}"
        return state.conv(name, torch.cat(inputs, 1), 128, kernel, bias=True)

    for _, axis in product(range(iterations), "hw"):
        f = cell("f_proj", axis, differences).sigmoid()
        z, r, p = (cell(f"conv{gate}", axis, h, x, f).sigmoid() for gate in "zrp")
        h = h.lerp(cell("convq", axis, r * h, x, p * f).tanh(), z)
    y = state.conv("backbone.decoder.h_to_feat", h, 512, (3, 3))
    y = state.norm("backbone.decoder.bn_feat", y)
    for number, width in enumerate((256, 128, 64), start=1):
        y = double(state.conv(f"classifier.conv{number}", y, width, (3, 3), bias=True))
    y = state.conv("classifier.conv4", y, 2, (3, 3), bias=True)
    return double(state.norm("classifier.bn", y))


def logits_of(path):
    model = load_model(str(path))
    encoded = model.encode(IMAGES[0], keyframe=True), model.encode(IMAGES[1])
    return model.predict(*encoded)[0].logits


@pytest.mark.usefixtures("toy_encoders")
@pytest.mark.parametrize(
    ("fusion", "is_stock"), [("both", True), ("features", True), ("local", False), ("global", True)]
)
@torch.no_grad()
def test_a_terdnet_checkpoint_gives_its_logits(fusion, is_stock, terdnet, tmp_path):
    torch.manual_seed(1)
    encoder, plain = make_encoder("sam-b", pretrained=is_stock), build(spec_named("terdnet-paper"))
    state = Theirs({f"backbone.encoder.{name}": t for name, t in encoder.state_dict().items()})
    state["backbone.encoder.neck.0.weight"] = torch.ones(1)
    m0, m1 = (encoder(plain.normalised(image)).permute(3, 0, 4, 1, 2) for image in IMAGES)
    expected = their_terdnet(state, m0, m1, fusion, iterations=3)
    torch.save({"model": dict(state), "args": Namespace(iter=3, input_size=64)}, tmp_path / "c.pth")
    status, printed = terdnet("import", tmp_path / "c.pth", "--out", tmp_path / "w")
    assert status == 0 and ("frozen" in printed) == is_stock
    torch.testing.assert_close(logits_of(tmp_path / "w"), expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_tanet_checkpoint_comes_back_as_the_network_that_it_was_written_from(terdnet, tmp_path):
    model = build(spec_named("drtanet"), pretrained=False).eval()
    decoder, state = model.decoder, {}
    parts = {"encoder1": model.encoder["t0"], "encoder2": model.encoder["t1"]}
    parts |= {"bn": decoder.norm, "classifier": decoder.classifier}
    parts |= {f"attention_module.downsample{n + 1}": d for n, d in enumerate(decoder.descents)}
    for number, rise in enumerate(reversed(decoder.rises), start=1):
        for name, (norm, _, conv) in (("bottleneck", rise.skip), ("blend_conv", rise.blend)):
            prefix = f"decoder.upsample{number}.{name}"
            parts |= {f"{prefix}.norm": norm, f"{prefix}.conv": conv}
    for number, attention in enumerate(decoder.attention, start=1):
        layer = f"attention_module.attention_layer{number}"
        parts[f"{layer}.w_q"] = attention.query
        state[f"{layer}.w_k.weight"], state[f"{layer}.w_v.weight"] = (
            attention.key_and_value.weight.chunk(2)
        )
        state[f"{layer}.rel_h"] = attention.positions[0, :, None, None, :, None]
        state[f"{layer}.rel_w"] = attention.positions[1, :, None, None, None]
    state |= {
        f"{name}.{k}": t for name, part in parts.items() for k, t in part.state_dict().items()
    }
    torch.save({f"module.{name}": tensor for name, tensor in state.items()}, tmp_path / "c.pth")
    command = ("import", tmp_path / "c.pth", "--out", tmp_path / "w")
    assert "--chva or --no-chva" in terdnet(*command)[1]
    assert terdnet(*command, "--chva")[0] == 0
    model.pixel_mean.fill_(128), model.pixel_std.fill_(128)
    t0, t1 = (image.flip(-1) for image in IMAGES)
    expected = model.predict(model.encode(t0, keyframe=True), model.encode(t1))[0].logits
    torch.testing.assert_close(logits_of(tmp_path / "w"), expected, atol=1e-3, rtol=1e-3)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize("content", [Trap(), [1], {"model": {"x": torch.ones(1)}}, {1: 2}])
def test_another_file_is_refused_and_nothing_in_it_runs(content, terdnet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(content, "c.pth")
    status, printed = terdnet("import", "c.pth", "--out", "w")
    assert status == 1 and "c.pth is n" in printed
    assert [path.name for path in tmp_path.iterdir()] == ["c.pth"]
