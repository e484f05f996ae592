"""Random tensors: their distributions, and what a seed repeats."""

import math

import numpy as np
import pytest

import froog
from froog import random

N = 100_000


def distance(samples, cdf):
    """The Kolmogorov-Smirnov statistic. A true sample exceeds 1.95 once in a thousand."""
    return np.abs(cdf(np.sort(samples.astype(np.float64))) - np.arange(1, N + 1) / N).max() * math.sqrt(N)


def assert_frequencies(samples, expected):
    np.testing.assert_allclose(np.bincount(samples.numpy()) / samples.size, expected, atol=0.006)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_continuous_distributions(dtype):
    uniform, normal = random.uniform(N, -1, 3, dtype=dtype), random.normal(N, 2, 3, dtype=dtype)
    assert uniform.dtype == normal.dtype == dtype and not normal.requires_grad
    assert distance(uniform.numpy(), lambda x: (x + 1) / 4) < 1.95
    assert distance(normal.numpy(), np.vectorize(lambda x: (1 + math.erf((x - 2) / 3 / 2**0.5)) / 2)) < 1.95
    assert abs(np.corrcoef(uniform.numpy()[1:], uniform.numpy()[:-1])[0, 1]) < 0.015


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_stay_below_one(dtype):
    assert 0.99 < random.uniform(N, dtype=dtype).max().item() < 1


def test_discrete_distributions():
    assert_frequencies(random.bernoulli(0.3, N).astype("int64"), [0.7, 0.3])
    assert_frequencies(random.randint(-2, 3, N) + 2, [0.2] * 5)
    assert_frequencies(random.randint(0, 3 * 2**30, N) >> 30, [1 / 3] * 3)
    assert_frequencies(
        random.categorical(froog.log([0.1, 0, 0.6, 0.3]).broadcast_to((N, 4))), [0.1, 0, 0.6, 0.3]
    )
    assert set(random.randint(-128, 128, N, dtype="int8").tolist()) == set(range(-128, 128))


def test_permutation():
    order = random.permutation(N).numpy()
    assert (np.sort(order) == np.arange(N)).all() and abs(np.corrcoef(order, np.arange(N))[0, 1]) < 0.015
    assert sorted(random.permutation([[1, 2], [3, 4], [5, 6]]).tolist()) == [[1, 2], [3, 4], [5, 6]]


def draw(x):
    on = {"device": x.device}
    return [
        random.uniform(9, **on),
        random.normal(9, **on),
        random.randint(0, 1000, 9, **on),
        random.permutation(9, **on),
        random.bernoulli(x + 0.5),
        random.categorical(x.reshape(16, 4)),
        froog.Tensor.randn(9, **on),
    ]


def test_a_seed_repeats_a_run_in_any_mode_on_any_device(device, mode):
    froog.seed(5)
    expected = [draw(froog.zeros(64)) for _ in range(2)]
    froog.seed(5)
    function = mode(draw)
    first, second = (function(froog.zeros(64, device=device)) for _ in range(2))
    for got, want in zip(first + second, expected[0] + expected[1]):
        np.testing.assert_allclose(got.numpy(), want.numpy(), atol=1e-5)
    assert all(a.tolist() != b.tolist() for a, b in zip(first, second))


def test_streams_differ_under_one_seed(monkeypatch):
    draws = set()
    for stream in range(4):
        monkeypatch.setattr(random, "_stream", stream)
        froog.seed(0)
        draws.add(tuple(random.uniform(4).tolist()))
    assert len(draws) == 4


def test_gradients_reach_the_moments():
    mean, std = froog.zeros(3), froog.ones(3)
    sample = random.normal(3, mean, std)
    sample.sum().backward()
    assert mean.grad.tolist() == [1, 1, 1] and std.grad.tolist() == sample.tolist()


def test_parameters_with_a_shape_get_independent_draws():
    assert len(set(random.normal(mean=froog.zeros(5)).tolist())) == 5
    assert len(set(random.uniform(low=[0] * 5, high=[1] * 5).tolist())) == 5


def test_bad_arguments_are_named():
    for name, arguments in ("randint", (3, 3)), ("bernoulli", (1.5,)), ("uniform", (-1,)):
        with pytest.raises(ValueError, match=name):
            getattr(random, name)(*arguments)
