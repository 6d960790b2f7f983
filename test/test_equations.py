"""The fast forms of the decoder against the paper's equations, written out plainly."""

from itertools import product

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from terdnet_ros.models.fusion import correlation_peaks, global_correlation, local_correlation
from terdnet_ros.models.spec import Architecture, TaNetArchitecture
from terdnet_ros.models.tanet import TemporalAttention
from terdnet_ros.models.terdnet import BasicGruHalf, Decoder, GruHalf
from terdnet_ros.training.fitting import (
    class_weights,
    iteration_weights,
    sample_iterations,
    sequential_loss,
    small_object_emphasis,
)
from terdnet_ros.training.places import IGNORE

SMALL = Architecture(radius=2, projected=3, fused=10, hidden=6, upsampler=(8, 6, 5, 4))


def features(rows, columns, channels=7):
    torch.manual_seed(0)
    return torch.randn(2, 2, rows, columns, 4, channels, dtype=torch.float64)


def plain_correlation(a, b, radius):
    """Equation 1 for one level (B, C, H, W)."""
    rows, columns = a.shape[2:]
    padded = F.pad(b, [radius] * 4)
    offsets = product(range(2 * radius + 1), repeat=2)
    return torch.stack(
        [(a * padded[..., y : y + rows, x : x + columns]).mean(1) for y, x in offsets], dim=1
    )


def plain_gru_half(half, h, x, difference):
    """Equations 2 to 7, with one convolution over [h, x, f] for each gate."""
    W, bias = half.W.weight.chunk(4), half.W.bias.chunk(4)
    U = [*half.U_gates.weight.chunk(3), half.U.weight]
    on_f = [*half.F_gates.weight.chunk(3), half.F.weight]

    def conv(index, *inputs):
        kernel = torch.cat([U[index], W[index], on_f[index]], dim=1)
        return F.conv2d(torch.cat(inputs, dim=1), kernel, bias[index], padding="same")

    f = torch.sigmoid(half.P(difference))
    r, z, p = (torch.sigmoid(conv(index, h, x, f)) for index in range(3))
    candidate = torch.tanh(conv(3, r * h, x, p * f))
    return (1 - z) * h + z * candidate


def plain_upsampler(upsampler, x):
    for conv in upsampler.convs[:3]:
        x = F.interpolate(conv(x), scale_factor=2, mode="bilinear")
    logits = upsampler.norm(upsampler.convs[3](x)).relu()
    return F.interpolate(logits, scale_factor=2, mode="bilinear")


def plain_decoder(decoder, m0, m1):
    levels0, levels1 = (m.permute(3, 0, 4, 1, 2) for m in (m0, m1))
    kernels = decoder.fusion.project[0].weight.chunk(4)
    parts = [plain_correlation(a, b, SMALL.radius) for a, b in zip(levels0, levels1, strict=True)]
    for levels in (levels0, levels1):
        parts += [F.conv2d(m, k, padding=1).relu() for m, k in zip(levels, kernels, strict=True)]
    x = decoder.fusion.mix(torch.cat(parts, dim=1))
    difference = torch.cat(list(levels0 - levels1), dim=1)
    h = decoder.first_state(levels0[-1] - levels1[-1])
    for _ in range(SMALL.iterations):
        h = plain_gru_half(decoder.gru.across, h, x, difference)
        h = plain_gru_half(decoder.gru.down, h, x, difference)
        yield plain_upsampler(decoder.upsampler, decoder.readout(h))


@pytest.mark.parametrize("shape", [(2, 2), (3, 11), (10, 6)])
def test_correlation_is_equation_1(shape):
    m0, m1 = features(*shape)
    volume = local_correlation(m0, m1, 4).flatten(4).permute(3, 0, 4, 1, 2)
    for level in range(4):
        a, b = (m[..., level, :].permute(0, 3, 1, 2) for m in (m0, m1))
        torch.testing.assert_close(volume[level], plain_correlation(a, b, 4))


def test_global_correlation_meets_every_token():
    m0, m1 = features(3, 5)
    expected = torch.einsum("bijlc,byxlc->byxlij", m0, m1).flatten(-2) / 7
    torch.testing.assert_close(global_correlation(m0, m1), expected)


def test_the_basic_gru_is_the_three_gate_one_without_f():
    torch.manual_seed(0)
    full, basic = (half(4, 3, 2, (1, 5)).double() for half in (GruHalf, BasicGruHalf))
    rows = [0, 1, 2, 3, 6, 7]  # All but the gate p.
    full.F.weight.data.zero_(), full.F_gates.weight.data.zero_()
    basic.W.weight.data, basic.W.bias.data = full.W.weight[rows], full.W.bias[rows]
    basic.U_gates.weight.data, basic.U.weight.data = full.U_gates.weight[:4], full.U.weight
    h, x, difference = (torch.randn(1, channels, 3, 6).double() for channels in (2, 3, 4))
    torch.testing.assert_close(basic.bind(x, difference)(h), plain_gru_half(full, h, x, difference))


@pytest.mark.parametrize("scope", [1, 3, 7])
@pytest.mark.parametrize(("chva", "positions"), [(False, False), (False, True), (True, True)])
def test_temporal_attention_is_dr_tanets_equation_2(scope, chva, positions):
    torch.manual_seed(0)
    shape = TaNetArchitecture(groups=2, chva=chva, relative_positions=positions)
    attention, half = TemporalAttention(8, scope, shape).double(), scope // 2
    q, k, v = torch.randn(3, 8, 4, 5, dtype=torch.float64)
    padded_k, padded_v = (F.pad(part, [scope] * 4) for part in (k, v))

    def attended(y, x, offsets, with_e):
        keys, values = (
            torch.stack([part[:, y + a + scope, x + b + scope] for a, b in offsets])
            for part in (padded_k, padded_v)
        )
        if with_e:
            rows, columns = attention.positions
            keys += torch.stack(
                [torch.cat([rows[:, a + half], columns[:, b + half]]) for a, b in offsets]
            )
        shares = (q[:, y, x] * keys).unflatten(1, (2, 4)).sum(2, keepdim=True).softmax(0)
        return (shares * values.unflatten(1, (2, 4))).sum(0).flatten()

    found, line = attention(torch.cat([k, v])[None], q[None])[0], range(-scope, scope + 1)
    for y, x in product(range(4), range(5)):
        expected = attended(y, x, list(product(range(-half, half + 1), repeat=2)), positions)
        for strip in (product([0], line), product(line, [0])) if chva else ():
            expected = expected + attended(y, x, list(strip), False)
        torch.testing.assert_close(found[:, y, x], expected)


def test_matched_attention_starts_by_finding_a_shifted_image():
    torch.manual_seed(0)
    attention = TemporalAttention(64, 3, TaNetArchitecture(groups=1, chva=False))
    attention.start_matched()
    memory = attention.key_and_value(t0 := 2 * torch.randn(1, 64, 6, 6))
    found = attention(memory, attention.query(t0.roll(1, 3)))
    assert (found[..., 1:] - memory[:, 64:, :, :-1]).abs().mean() < 0.01


def test_peaks_are_the_best_matches_seen_from_each_image():
    m0, m1 = features(5, 7)
    expected = [
        local_correlation(a, b, radius).amax((-2, -1))
        for a, b in ((m0, m1), (m1, m0))
        for radius in (3, 1)
    ]
    peaks = correlation_peaks(local_correlation(m0, m1, 3))
    torch.testing.assert_close(peaks, torch.stack(expected, dim=-1))


def test_every_iteration_of_the_decoder_follows_the_paper():
    m0, m1 = features(4, 6)
    decoder = Decoder(7, SMALL).double()
    t0, t1 = (decoder.prepare(None, m) for m in (m0, m1))
    logits = [each.logits for each in decoder(t0, t1, range(SMALL.iterations))]
    assert logits[0].shape == (2, 2, 64, 96)
    torch.testing.assert_close(logits, list(plain_decoder(decoder, m0, m1)))


def test_the_default_decoder_has_the_papers_size():
    count = sum(p.numel() for p in Decoder(768, Architecture()).parameters())
    assert round(count / 1e6, 2) == 12.30


def test_loss_is_equations_8_and_9():
    torch.manual_seed(0)
    logits, labels = torch.randn(5, 2, 2, 8, 8), (torch.rand(2, 8, 8) < 0.2).long()
    changed = labels.float().mean()
    expected = 0
    for k, prediction in enumerate(logits, start=1):
        static, change = prediction.log_softmax(1).unbind(1)
        terms = (1 - changed) * labels * change + changed * (1 - labels) * static
        expected -= 0.8 ** (5 - k) * terms.mean()
    balance = class_weights(labels.flatten().bincount().float())
    loss = sequential_loss(logits, iteration_weights(5).values(), labels, balance)
    torch.testing.assert_close(loss, expected)


def test_ignored_pixels_give_no_gradient():
    logits = torch.ones(1, 2, 1, 3, requires_grad=True)
    labels = torch.tensor([[[0, 1, IGNORE]]])
    sequential_loss([logits], [1.0], labels, torch.ones(2), dice_weight=0.5).backward()
    assert (logits.grad[0, 1, 0].sign() == torch.tensor([1, -1, 0])).all()


def test_only_small_changes_are_emphasised():
    labels = torch.zeros(1, 64, 128, dtype=torch.long)
    labels[0, :, :64] = labels[0, 30:34, 110:114] = 1
    large, static, small = small_object_emphasis(labels, 5)[0, 32, [20, 80, 112]].tolist()
    assert (large, static, small > 5) == (1, 1, True)


def test_sampled_iterations_keep_their_expected_weight():
    rng, weights = np.random.default_rng(0), iteration_weights(5)
    draws = [sample_iterations(rng, weights) for _ in range(4000)]
    means = {k: np.mean([draw.get(k, 0) for draw in draws]) for k in weights}
    assert means == pytest.approx(weights, abs=0.08)
