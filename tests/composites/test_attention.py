"""Attention with every option at random odd sizes, against a definition in PyTorch at float64."""

import math
import subprocess
import sys

import numpy as np
import pytest
from support import need

import froog
from froog import nn
from froog.backends.cpu import threads
from froog.nn import functional as F

torch = need("torch")


def random_case(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    batch, key_heads, group = pick(1, 1, 2, 3), pick(1, 2), pick(1, 1, 2, 3)
    queries, keys = pick(1, 1, 2, 7, 33, 70, 131), pick(1, 5, 64, 97, 150, 301)
    depth = pick(1, 7, 16, 24, 64, 83)
    shapes = [
        (group * key_heads, queries, depth),
        (key_heads, keys, depth),
        (key_heads, keys, pick(depth, 5, 80)),
    ]
    arrays = [rng.standard_normal((batch, *shape)) for shape in shapes]
    options = {"is_causal": pick(False, True), "window": pick(None, None, 1, 20, 100), "enable_gqa": True}
    options["query_offset"] = pick(0, max(keys - queries, 0), rng.integers(-3, keys + 3, batch))
    options["key_length"] = pick(None, None, keys // 2, rng.integers(-1, keys + 3, batch))
    shape = [pick(1, size) for size in (batch, group * key_heads, queries)] + [pick(1, keys, keys, keys)]
    # Long runs of one value, so that whole blocks are hidden or untouched.
    seen = (rng.random(shape) < pick(0.5, 1)) & (np.arange(shape[3]) // pick(1, 110) % 2 == pick(0, 1))
    bias = np.where(seen, rng.standard_normal(shape) * pick(0, 1), pick(-np.inf, -1e30))
    options["attn_mask"] = pick(None, seen, bias)
    return arrays, options


def defined(q, k, v, attn_mask, is_causal, window, query_offset, key_length, enable_gqa, factors=1):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores, key = q @ k.mT / math.sqrt(q.shape[3]), np.arange(k.shape[2])
    behind = np.reshape(query_offset, (-1, 1, 1, 1)) + np.arange(q.shape[2])[:, None] - key
    seen = (abs(behind) < (window or np.inf)) & ((behind >= 0) | (not is_causal))
    seen = seen & (key < np.reshape(np.inf if key_length is None else key_length, (-1, 1, 1, 1)))
    if attn_mask is not None:
        seen = seen & (attn_mask if attn_mask.dtype == bool else attn_mask > -np.inf)
        scores = scores if attn_mask.dtype == bool else scores + torch.tensor(attn_mask).nan_to_num(neginf=0)
    seen = torch.tensor(seen)
    return (torch.softmax(scores.masked_fill(~seen, -1e300), -1) * seen * factors) @ v


def expected(arrays, g, **options):
    tensors = [torch.tensor(x.astype(np.float64), requires_grad=True) for x in arrays]
    mixed = defined(*tensors, **options)
    return [x.detach().numpy() for x in (mixed, *torch.autograd.grad(mixed, tensors, torch.tensor(g)))]


def found(arrays, g, device, mode, **options):
    def both(q, k, v, g):
        mixed, pull = froog.vjp(lambda *xs: F.scaled_dot_product_attention(*xs, **options), q, k, v)
        return mixed, *pull(g)

    tensors = [froog.asarray(x.astype(arrays[0].dtype), device=device) for x in (*arrays, g)]
    return [x.numpy().astype(np.float64) for x in mode(both)(*tensors)]


def assert_close(ours, theirs, tolerance=2e-5):
    for x, y in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * max(1, abs(y).max()))


def gradient_for(arrays):
    return np.random.default_rng(0).standard_normal((*arrays[0].shape[:3], arrays[2].shape[3]))


@pytest.mark.parametrize("seed", range(12))
def test_random_options(seed, device):
    arrays, options = random_case(seed)
    g = gradient_for(arrays)
    arrays = [x.astype(np.float32) for x in arrays]
    assert_close(found(arrays, g, device, froog.jit, **options), expected(arrays, g, **options))


@pytest.mark.parametrize("seed", range(12, 60))
def test_more_random_options_on_the_cpu(seed, monkeypatch):
    monkeypatch.setattr(threads, "count", lambda: (2, 3, 16)[seed % 3])
    arrays, options = random_case(seed)
    arrays, g = [x.astype(np.float32) for x in arrays], gradient_for(arrays)
    assert_close(found(arrays, g, "cpu", lambda f: f, **options), expected(arrays, g, **options))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float16", 5e-3), ("bfloat16", 4e-2)])
@pytest.mark.parametrize("seed", range(100, 103))
def test_other_types_on_the_cpu(seed, dtype, tolerance, mode):
    arrays, options = random_case(seed)
    g = gradient_for(arrays)
    arrays = [x.astype(getattr(froog, dtype)) for x in arrays]
    assert_close(found(arrays, g, "cpu", mode, **options), expected(arrays, g, **options), tolerance)


def dropout_factors(shape, p, seed):
    """With equal weights, and a value for each key that is 1 in its own column."""
    *lead, queries, keys = shape
    q, k = froog.zeros((*lead, queries, 1)), froog.zeros((keys, 1))
    froog.seed(seed)
    return F.scaled_dot_product_attention(q, k, froog.eye(keys), dropout_p=p).numpy() * keys


def test_dropout_keeps_its_share_without_a_pattern():
    factors = dropout_factors((2, 3, 300, 400), 0.25, 0)
    np.testing.assert_allclose(np.unique(factors.round(4)), [0, 4 / 3], atol=1e-4)
    kept = (factors > 0) - 0.75
    assert abs(kept.mean()) < 2e-3 and max(abs(kept.mean(axis)).max() for axis in (2, 3)) < 0.13
    for axis in range(4):
        assert abs((kept * np.roll(kept, 1, axis)).mean()) < 1.5e-3


@pytest.mark.parametrize(("seed", "p"), [(200, 0.3), (201, 0.1), (202, 0.5), (203, 1.0)])
def test_dropout_draws_the_same_everywhere(seed, p, device, mode):
    arrays, options = random_case(seed)
    arrays, g = [x.astype(np.float32) for x in arrays], gradient_for(arrays)
    factors = dropout_factors((*arrays[0].shape[:3], arrays[1].shape[2]), p, seed)
    froog.seed(seed)
    ours = found(arrays, g, device, mode, dropout_p=p, **options)
    assert_close(ours, expected(arrays, g, factors=torch.tensor(factors), **options))


@pytest.mark.parametrize("cached", ["float32", "float16"])
@pytest.mark.parametrize("queries", [1, 20])
def test_one_program_serves_every_position_of_a_cache(queries, cached, device):
    rng = np.random.default_rng(0)
    q = rng.standard_normal((1, 6, queries, 32), np.float32)
    cache = rng.standard_normal((2, 1, 400, 2, 32)).astype(cached)

    def attend(q, cache, at):
        k, v = (part.swapaxes(1, 2) for part in cache)
        options = {"is_causal": True, "enable_gqa": True, "query_offset": at, "key_length": at + queries}
        return F.scaled_dot_product_attention(q, k, v, **options)

    attend = froog.jit(attend)
    for at in (0, 63, 64, 301):
        filled = np.where(np.arange(400)[:, None, None] < at + queries, cache, np.nan).astype(cached)
        ours = attend(*(froog.asarray(x, device=device) for x in (q, filled, np.array(at))))
        k, v = (torch.tensor(part.swapaxes(1, 2)).double() for part in cache)
        assert_close(
            [ours.numpy()],
            [defined(torch.tensor(q).double(), k, v, None, True, None, at, None, True).numpy()],
        )


def test_a_learnt_bias_gets_its_gradient(device, mode):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in [(2, 3, 9, 4)] * 3 + [(3, 9, 9)]]

    def loss(library):
        return lambda bias, *xs: (library.scaled_dot_product_attention(*xs, bias) ** 2).sum()

    *xs, bias = (froog.asarray(x, device=device) for x in arrays)
    ours = mode(froog.grad(loss(F)))(bias, *xs)
    *xs, bias = map(torch.tensor, arrays)
    assert_close([ours.numpy()], [torch.func.grad(loss(torch.nn.functional))(bias, *xs).numpy()])


def test_second_derivatives(mode):
    x, bias = np.random.randn(2, 2, 9, 4), np.random.randn(9, 9)

    def second(grad, attend):
        first = grad(lambda x, bias: (attend(x, x * 2, x * x, bias) ** 2).sum(), (0, 1))
        return grad(lambda *xs: sum((part**2).sum() for part in first(*xs)), (0, 1))

    ours = mode(second(froog.grad, F.scaled_dot_product_attention))(*map(froog.asarray, (x, bias)))
    theirs = second(torch.func.grad, lambda q, k, v, bias: torch.softmax(q @ k.mT / 2 + bias, -1) @ v)
    assert_close([y.numpy() for y in ours], [y.numpy() for y in theirs(*map(torch.tensor, (x, bias)))])


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 4), (7, 4), (7, 3), (5, 7)],
        [(2, 5, 4), (1, 7, 4), (7, 3), (2, 1, 7)],
        [(2, 3, 5, 4), (2, 1, 7, 4), (1, 1, 7, 3), (3, 1, 1)],
        [(1, 1, 5, 4), (2, 3, 7, 4), (3, 7, 3), (7,)],
        [(2, 3, 2, 5, 4), (3, 2, 7, 4), (2, 1, 1, 7, 3), (2, 1, 1, 5, 7)],
    ],
)
def test_leading_axes_broadcast(shapes, mode):
    arrays = [np.random.randn(*shape) for shape in shapes]
    q, k, v, bias = map(torch.tensor, arrays)
    ours = mode(F.scaled_dot_product_attention)(*map(froog.asarray, arrays))
    theirs = (torch.softmax(q @ k.mT / 2 + bias, -1) @ v).numpy()
    assert ours.shape == theirs.shape
    assert_close([ours.numpy()], [theirs])


@pytest.mark.parametrize("p", [0, 0.5])
def test_vmap_equals_a_loop(p, mode):
    q, mask = froog.random.normal((3, 2, 2, 5, 4)), froog.random.bernoulli(0.6, (3, 5, 5))

    def attend(q, mask):
        return F.scaled_dot_product_attention(q, q, q, mask, p, key_length=4)

    froog.seed(0)
    together = mode(froog.vmap(attend))(q, mask).numpy()
    froog.seed(0)
    assert_close(together, [attend(*pair).numpy() for pair in zip(q, mask)])


@pytest.mark.parametrize("queries", [1, 40])
def test_a_nan_reaches_only_the_rows_that_see_it(queries, device, mode):
    q, k, v = (np.random.randn(1, 1, count, 16).astype(np.float32) for count in (queries, 50, 50))
    k[0, 0, 30, 3] = np.nan
    attend = mode(lambda q, k, v, mask: F.scaled_dot_product_attention(q, k, v, mask))
    for sees in (True, False):
        mask = (np.arange(50) != 30) | (np.arange(queries)[:, None] == 0) & sees
        mixed = attend(*(froog.asarray(x, device=device) for x in (q, k, v, mask))).numpy()[0, 0]
        assert np.isnan(mixed[0]).all() == sees and np.isfinite(mixed[int(sees) :]).all()


def test_encoder_layers_take_the_fused_kernels(capsys):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1, batch_first=True)
    step = froog.jit(froog.grad(lambda x, padding: layer(x, src_key_padding_mask=padding).sum()))
    step.explain(froog.ones((2, 20, 16)), froog.zeros((2, 20), dtype=froog.bool))
    assert "tiled_attention_backward" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"window": 0}, ValueError, "window"),
        ({"window": 2.5}, ValueError, "window"),
        ({"key_length": 1.5}, TypeError, "key_length must be integers"),
        ({"query_offset": [1, 2, 3]}, ValueError, "each of 2 examples"),
        ({"dropout_p": 2}, ValueError, "dropout_p"),
    ],
)
def test_bad_options_are_named(options, error, words):
    x = froog.ones((2, 1, 3, 4))
    with pytest.raises(error, match=f"scaled_dot_product_attention.*{words}"):
        F.scaled_dot_product_attention(x, x, x, **options)


def test_memory_is_linear_in_the_length():
    """One head's scores alone would take 268 MB."""
    program = """
import froog, tracemalloc
from froog.nn import functional as F
x = froog.Tensor(froog.random.normal((1, 1, 8192, 16)).numpy(), requires_grad=True)
tracemalloc.start()
gradient = froog.grad(lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True).sum())
gradient(x), froog.jit(gradient)(x)
print(tracemalloc.get_traced_memory()[1])
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 50e6
