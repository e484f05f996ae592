"""The generated source grows no faster than the program."""

import numpy as np
import pytest

import froog
from froog.backends.cpu import toolchain

STEPS = {
    "views": lambda xp, x: x.T.reshape((6, 10)),
    "views and arithmetic": lambda xp, x: x.T.reshape((6, 10)) + 1,
    "two views": lambda xp, x: x.T.reshape((6, 10)) - x[::-1],
    "pads": lambda xp, x: xp.pad(x, ((1, 0), (0, 0)))[:-1].T.reshape((6, 10)),
    "squares": lambda xp, x: x * x,
}


@pytest.fixture
def sources(monkeypatch):
    froog.jit(lambda x: x + 1)(froog.ones(2))  # loads the runtime
    seen, load = [], toolchain.load
    monkeypatch.setattr(toolchain, "load", lambda text, *flags: seen.append(text) or load(text, *flags))
    return seen


@pytest.mark.parametrize("name", STEPS)
def test_long_chains(sources, name):
    def chain(xp, x):
        for _ in range(60):
            x = STEPS[name](xp, x)
        return x + 1

    x = np.arange(60).reshape(6, 10)
    np.testing.assert_array_equal(
        froog.jit(lambda x: chain(froog, x))(froog.asarray(x)).numpy(), chain(np, x)
    )
    assert 0 < sum(map(len, sources)) < 200_000


def test_a_product_by_halves(sources):
    assert froog.jit(froog.prod)(froog.ones(2**16 + 1)).item() == 1
    assert 0 < sum(map(len, sources)) < 200_000
