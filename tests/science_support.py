"""Comparing a function with its PyTorch twin, in values and in first and second derivatives."""

import numpy as np
import pytest
from support import need

import froog
from froog.core import dtypes

torch = need("torch")


def draw(*shape, complex=False):
    return np.random.randn(*shape) + (1j * np.random.randn(*shape) if complex else 0)


def on(device, *arrays, single=False):
    """Tensors that want gradients."""
    arrays = [np.asarray(a, dtypes.SINGLE.get(a.dtype, a.dtype) if single else None) for a in arrays]
    try:
        return [froog.Tensor(a, device=device, requires_grad=a.dtype.kind in "fc") for a in arrays]
    except froog.DeviceError as error:
        assert "float64" in str(error)
        pytest.skip(str(error))


def listed(results):
    return list(results) if isinstance(results, (tuple, list)) else [results]


def loss(library, results, device=None):
    """A real number that depends on every value, and not linearly."""
    total, rng = 0, np.random.default_rng(1)
    for y in listed(results):
        for part in (y.real, y.imag) if "complex" in str(y.dtype) else (y,):
            weights = library.asarray(rng.normal(size=tuple(y.shape)), dtype=part.dtype, device=device)
            total = total + library.sum(weights * (part + 0.1 * part * part))
    return total


def assert_close(got, want, tolerance):
    for number, (a, b) in enumerate(zip(listed(got), listed(want), strict=True)):
        b = b.detach().resolve_conj().resolve_neg().numpy() if isinstance(b, torch.Tensor) else np.asarray(b)
        assert a.shape == b.shape and a.dtype.kind == b.dtype.kind, f"result {number}"
        scale = max(np.abs(b[np.isfinite(b)]).max(initial=0), 0.1)
        np.testing.assert_allclose(a.numpy(), b, tolerance, tolerance * scale, err_msg=f"result {number}")


def compare(function, arrays, device="cpu", mode=lambda f: f, order=2, single=False, twin=None):
    """`function` takes a library, and then tensors."""
    numbers = tuple(range(len(arrays)))

    def first(*xs):
        return froog.grad(lambda *xs: loss(froog, function(froog, *xs), device), numbers)(*xs)

    def ours(*xs):
        second = froog.grad(lambda *xs: loss(froog, first(*xs), device), numbers)(*xs) if order > 1 else ()
        return [*listed(function(froog, *xs)), *(first(*xs) if order else ()), *second]

    xs = [torch.tensor(a, requires_grad=True) for a in arrays]
    expected = latest = listed((twin or function)(torch, *xs))
    for _ in range(order):
        latest = torch.autograd.grad(loss(torch, latest), xs, create_graph=True, materialize_grads=True)
        expected = [*expected, *latest]
    assert_close(mode(ours)(*on(device, *arrays, single=single)), expected, 1e-3 if single else 1e-8)


def compare_mapped(function, batches):
    """`vmap` equals a loop, with `grad` inside it and around it."""

    def one(*xs):
        return loss(froog, function(froog, *xs))

    xs = on("cpu", *batches)
    values, gradients = zip(*(froog.value_and_grad(one)(*example) for example in zip(*xs)))
    expected = [froog.stack(values).numpy(), froog.stack(gradients).numpy()]
    assert_close(froog.vmap(froog.value_and_grad(one))(*xs), expected, 1e-9)
    assert_close(froog.grad(lambda *xs: froog.vmap(one)(*xs).sum())(*xs), expected[1], 1e-9)
