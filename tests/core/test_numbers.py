"""Results that are right to rounding where the plain formula is not."""

import numpy as np
import pytest

import froog
from froog import nn
from froog.nn import functional as F

INF = np.inf
halves = pytest.mark.parametrize("dtype", [froog.bfloat16, froog.float16])


def values(x):
    return x.to("cpu").numpy().astype(np.float64)


@halves
def test_long_sums_in_16_bits(device, mode, dtype):
    def f(table, line):
        rows = froog.zeros(4096, froog.int64, device=device)
        lookups = froog.grad(lambda t: froog.sum(F.embedding(rows, t).astype(froog.float32)))(table)
        return lookups[0, 0], line.cumulative_sum()[-1], line @ line, froog.vecdot(line, line)

    got = mode(f)(froog.zeros((2, 4), dtype, device=device), froog.ones(4096, dtype, device=device))
    assert [values(x).item() for x in got] == [4096] * 4


@halves
def test_interpolation_rounds_once(device, mode, dtype):
    x = froog.random.normal((1, 2, 5, 7), dtype=dtype, device=device)
    got = mode(lambda x: F.interpolate(x, (13, 9), mode="bilinear"))(x)
    want = values(F.interpolate(x.astype(froog.float32), (13, 9), mode="bilinear"))
    assert got.dtype == dtype
    np.testing.assert_allclose(values(got), want, rtol=float(froog.finfo(dtype).eps) * 0.51, atol=1e-6)


@halves
def test_large_attention_scores(device, mode, dtype):
    def f(q):
        return F.scaled_dot_product_attention(q, q, q), froog.grad(total)(q)

    def total(q):
        return froog.sum(F.scaled_dot_product_attention(q, q, q).astype(froog.float32))

    mixed, gradient = mode(f)(froog.full((1, 1, 4, 64), 200.0, dtype, device=device))
    np.testing.assert_allclose(values(mixed), 200, rtol=1e-2)
    np.testing.assert_allclose(values(gradient), 1, rtol=1e-2)


CHANCES = [[0.25, 0, 0.75]]
HIDDEN = {
    "chances": (lambda x: F.cross_entropy(x, CHANCES), np.log(2)),
    "class weight": (lambda x: F.cross_entropy(x, [1], [1, 0, 1], reduction="sum"), 0),
    "smoothing": (lambda x: F.cross_entropy(x, [0], [1, 0, 1], label_smoothing=0.3), 0.9 * np.log(2)),
    "nll": (lambda x: F.nll_loss(x, [1], [1, 0, 1], reduction="sum"), 0),
    "kl": (lambda x: F.kl_div(F.log_softmax(x, 1), CHANCES, reduction="sum"), 0.130812),
    "kl of logs": (lambda x: F.kl_div(x, x.detach(), log_target=True), 0),
    "logits": (lambda x: F.binary_cross_entropy_with_logits(x, CHANCES, reduction="sum"), 2 * np.log(2)),
    "resizing": (lambda x: F.interpolate(x[None], 5, mode="linear", align_corners=True)[0, 0, 0], 0),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_zero_weight_hides_an_infinity(device, mode, name):
    loss, want = HIDDEN[name]
    got, gradient = mode(froog.value_and_grad(loss))(froog.asarray([[0, -INF, 0]], device=device))
    assert got.item() == pytest.approx(want, abs=1e-5) and np.isfinite(values(gradient)).all()


@pytest.mark.parametrize("value", [1234.567, 1.2345e7])
def test_a_large_constant_has_no_variance(device, mode, value):
    layers = nn.ModuleList([nn.BatchNorm2d(6), nn.GroupNorm(2, 6), nn.LayerNorm((10, 10))]).to(device)
    x = froog.full((3, 6, 10, 10), value, device=device)
    for got in mode(lambda x: [x.var(), x.std(axis=(0, 2)), *(layer(x) for layer in layers)])(x):
        assert abs(values(got)).max() < 1e-3


@pytest.mark.parametrize("dtype, low", [(froog.bfloat16, 1), (froog.float16, 1), (froog.float32, 100_000)])
def test_uniform_leaves_its_upper_end_out(device, mode, dtype, low):
    x = values(mode(lambda: froog.random.uniform(20_000, low, low + 1, dtype=dtype, device=device))())
    assert x.min() == low and x.max() < low + 1
    assert values(nn.init.uniform_(froog.zeros(20_000, dtype), low, low + 1)).max() < low + 1


@pytest.mark.parametrize("dtype", [froog.float16, froog.float32])
def test_round_is_numpys(device, mode, dtype):
    x = np.array([-2.5, -1.5, -0.5, -0.0, 0.49999997, 0.5, 1.5, 2.6, 1025, INF, -INF, np.nan], dtype)
    got = values(mode(froog.round)(froog.asarray(x, device=device)))
    np.testing.assert_array_equal(got, np.rint(x))
