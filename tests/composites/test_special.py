"""The special functions over their whole range, against PyTorch's in float64."""

import numpy as np
import pytest
from science_support import on, torch

import froog

SIZES = np.concatenate([np.geomspace(1e-30, 1e30, 200), np.linspace(0.01, 12, 1200)])
ARGUMENTS = {
    "lgamma": [*SIZES, *np.linspace(-30.3, -0.3, 31), -1e-20, 0, -3, np.inf, np.nan],
    "digamma": [*SIZES, *np.linspace(-30.3, -0.3, 31), 0, -3, np.inf, np.nan],
    "erfinv": [*np.linspace(-1, 1, 999), *(1 - np.geomspace(1e-16, 1, 200)), 1e-30, 1.5, np.nan],
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ARGUMENTS)
def test_values(name, dtype, device, mode):
    x, eps = np.array(ARGUMENTS[name], dtype), np.finfo(dtype).eps
    want = getattr(torch, name)(torch.tensor(x).double()).numpy()
    got = mode(getattr(froog, name))(*on(device, x)).numpy()
    np.testing.assert_allclose(got, want, rtol=max(30 * eps, 1e-13), atol=10 * eps * (name == "digamma"))


def test_bincount_finds_its_length_or_asks_for_it():
    assert froog.bincount([3, 1, 3], minlength=2).tolist() == [0, 1, 0, 2]
    assert froog.bincount([], minlength=2).tolist() == [0, 0]
    with pytest.raises(IndexError, match="bincount.*-1"):
        froog.bincount([2, -1])
    with pytest.raises(froog.TraceError, match="length="):
        froog.jit(froog.bincount)(froog.asarray([1]))
