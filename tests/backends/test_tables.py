"""The tables of heavy kernels, and the walker that every back end shares."""

import re
from pathlib import Path

import numpy as np
import pytest

import froog
from froog.backends import eager
from froog.backends.cpu import toolchain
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


def test_the_manuals_recipes_give_kernels(device, prepend, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/backends.md").read_text("utf-8")
    blocks, scope = (
        re.findall(r"```(\w+)\n(.*?)```", page.split("## Adding a heavy kernel")[1], re.DOTALL),
        {"froog": froog},
    )
    exec("".join(code for language, code in blocks if language == "python"), scope)
    new = {"spread.c": dict(blocks)["c"]}
    monkeypatch.setattr(toolchain, "source", lambda name, old=toolchain.source: new.get(name) or old(name))
    prepend(scope["cpu_entry" if device == "cpu" else "gpu_entry"])
    x = np.random.randn(301, 37).astype(np.float32)
    x[5, 9] = np.nan
    spread, tensor = froog.jit(lambda x: scope["spread"](x[1:])), froog.asarray(x, device=device)
    np.testing.assert_array_equal(spread(tensor).numpy(), np.ptp(x[1:], axis=1))
    spread.explain(tensor)
    assert " spread" in capsys.readouterr().out


def test_small_independent_kernels_share_a_launch_on_a_gpu(device):
    cache = froog.zeros((3, 8, 5), device=device, requires_grad=False)
    x, y = np.random.randn(3, 1, 5).astype(np.float32), np.random.randn(300).astype(np.float32)

    @froog.jit
    def step(x, y, at):
        cache[:, at] = x * 2
        return y + 1, y[:7].abs()

    found = step(*(froog.asarray(part, device=device) for part in (x, y, [-2])))
    expected = np.zeros((3, 8, 5), np.float32)
    expected[:, 6:7] = x * 2
    for result, wanted in zip((*found, cache), (y + 1, np.abs(y[:7]), expected)):
        np.testing.assert_array_equal(result.numpy(), wanted)
    if device != "cpu":
        program = step._programs.last.program.code.program
        assert max(len(work.steps) for work in getattr(program, "usual", program).work) >= 3
