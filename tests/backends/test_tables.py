"""The tables of heavy kernels, and the walker that every back end shares."""

import numpy as np
import pytest

import froog
from froog.backends import eager
from froog.compiler.heavy import HeavyKernel
from froog.composites.composite import composite
from froog.core import devices
from froog.core import primitives as P
from froog.core.autograd import Primitive
from froog.core.records import HEAVY


@pytest.fixture
def prepend(device, monkeypatch):
    backend = devices.get(device)
    yield lambda *entries: monkeypatch.setattr(backend, "kernels", (*entries, *backend.kernels))
    eager._operation.cache_clear()


def test_a_heavy_primitive_without_a_kernel_runs_its_reference(device, mode):
    median = Primitive("median", lambda x: np.median(x, 1), lambda _, x: (x.shape[:1], x.dtype), HEAVY)
    halves = Primitive("halves", np.modf, lambda _, x: [(x.shape, x.dtype)] * 2, HEAVY)
    x = np.random.randn(5, 7).astype(np.float32) * 3

    def work(x):
        fraction, whole = halves(x.T * 2)
        return median(whole) + 1, fraction

    found = mode(work)(froog.Tensor(x, device=device, requires_grad=False))
    fraction, whole = np.modf(x.T * 2)
    np.testing.assert_array_equal(found[0].numpy(), np.median(whole, 1) + 1)
    np.testing.assert_array_equal(found[1].numpy(), fraction)


def test_the_first_entry_that_accepts_takes_a_composite_whole(device, prepend):
    @composite
    def twice(x):
        return x + x

    def becomes(op):
        return lambda call, build: build.op(op, *call.inputs)

    prepend(
        HeavyKernel([twice], lambda call, _: call.shape == (1,), becomes(P.negative)),
        HeavyKernel([twice], lambda call, _: call.shape[0] < 3, becomes(P.floor)),
    )
    found = [froog.jit(lambda x: twice(x))(froog.full((n,), 1.5, device=device)).tolist() for n in (1, 2, 3)]
    assert found == [[-1.5], [1, 1], [3, 3, 3]]
