"""Each row of the table against PyTorch on each device, eager and jitted, and against finite differences."""

import inspect

import numpy as np
import pytest
from operations import ROWS, torch

import froog
from froog.composites import attention, pooling
from froog.core import dtypes, primitives
from froog.core.autograd import Primitive

SMOOTH = [name for name, row in ROWS.items() if row.smooth and any(a.dtype.kind == "f" for a in row.inputs())]


def listed(results):
    return list(results) if isinstance(results, (list, tuple)) else [results]


def weights(shape, dtype, seed):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape).astype(dtype)


def weighted_total(results):
    floats = [(i, y) for i, y in enumerate(results) if dtypes.is_float(y.dtype)]
    return sum(froog.sum(y * weights(y.shape, np.float32, i)) for i, y in floats)


def from_torch(row, arrays, gradients):
    inputs = [torch.tensor(a, requires_grad=gradients and a.dtype.kind == "f") for a in arrays]
    results = listed(row.theirs(*inputs))
    terms = [
        (y * torch.tensor(weights(y.shape, np.float32, i))).sum()
        for i, y in enumerate(results)
        if y.requires_grad
    ]
    if terms:
        sum(terms).backward()
    return [y.detach().numpy() for y in results], [None if x.grad is None else x.grad.numpy() for x in inputs]


def compare(row, arrays, device, mode, tolerance):
    values, gradients = from_torch(row, arrays, row.gradients)
    wanted = [i for i, gradient in enumerate(gradients) if gradient is not None]

    def run(*inputs):
        results = listed(row.ours(*inputs))
        if wanted:
            weighted_total(results).backward()
        # Where PyTorch gives zeros, a gradient that is missing says the same.
        return results + [
            inputs[i].zeros_like() if inputs[i].grad is None else inputs[i].grad for i in wanted
        ]

    inputs = [froog.Tensor(a, device=device, requires_grad=i in wanted) for i, a in enumerate(arrays)]
    expected = values + [gradients[i] for i in wanted]
    for i, (got, want) in enumerate(zip(mode(run)(*inputs), expected, strict=True)):
        assert (got.shape, got.dtype, got.device) == (want.shape, want.dtype, device), f"result {i}"
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got.numpy(), want, f"result {i}")
        else:  # sums cancel, so ordinary inputs allow an error in proportion to the largest value
            scale = np.abs(want[np.isfinite(want)]).max(initial=0) if row.gradients else 1e-25
            np.testing.assert_allclose(got.numpy(), want, tolerance, tolerance * scale, err_msg=f"result {i}")


def allow_refusal(device, dtype):
    """Skip if the device says that it has no such type."""
    try:
        (froog.Tensor(np.ones(2, dtype), device=device) * 2).numpy()
    except froog.DeviceError as error:
        assert device != "cpu" and np.dtype(dtype).name in str(error)
        pytest.skip(str(error))


@pytest.mark.parametrize("name", ROWS)
def test_matches_pytorch(name, device, mode):
    row = ROWS[name]
    if name == "astype":
        allow_refusal(device, np.float64)
    # CUDA convolves float32 in TF32, as PyTorch does there.
    tolerance = 3e-3 if name.startswith("conv") and device.startswith("cuda") else 2e-5
    compare(row, row.inputs(), device, mode, tolerance)


FAMILIES = [
    "exp",
    "pow",
    "var",
    "softmax",
    "sort",
    "cumulative_sum",
    "read arrays",
    "matmul (37, 70) (70, 19)",
    "conv2d strided",
    "max_pool2d overlapping",
]


@pytest.mark.parametrize("name", FAMILIES)
def test_float64_matches_pytorch(name, device, mode):
    allow_refusal(device, np.float64)
    compare(ROWS[name], ROWS[name].inputs(np.float64), device, mode, 1e-11)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", FAMILIES)
def test_16_bit_floats_stay_close_to_float32(name, dtype, device, mode):
    row, dtype = ROWS[name], dtypes.as_dtype(dtype)
    allow_refusal(device, dtype)
    arrays = row.inputs(dtype)
    expected, _ = from_torch(row, [a.astype(np.float32) if a.dtype == dtype else a for a in arrays], False)
    results = listed(mode(row.ours)(*(froog.Tensor(a, device=device) for a in arrays)))
    for got, want in zip(results, expected, strict=True):
        assert got.dtype == dtype
        error = np.abs(got.numpy().astype(np.float32) - want).max()
        assert error <= 2 * froog.finfo(dtype).eps * np.abs(want).max()


def check_derivatives(row):
    """Along a random direction, the first and second derivatives equal central differences in float64."""
    arrays = row.inputs(np.float64)
    floats = [i for i, a in enumerate(arrays) if a.dtype.kind == "f"]
    directions = [weights(arrays[i].shape, np.float64, 100 + i) - 1 for i in floats]

    def value(t):
        inputs = [froog.Tensor(a, requires_grad=False) for a in arrays]
        for i, direction in zip(floats, directions):
            inputs[i] = inputs[i] + t * direction
        # The sine makes each incoming gradient depend on t, so that the rules get differentiated too.
        results = [y.sin() for y in listed(row.ours(*inputs)) if y.dtype == froog.float64]
        return weighted_total([*results, t])

    def at(function, t):
        return function(froog.Tensor(np.float64(t))).item()

    for function in value, froog.grad(value):
        numerical = (at(function, 1e-6) - at(function, -1e-6)) / 2e-6
        assert at(froog.grad(function), 0) == pytest.approx(numerical, rel=2e-6, abs=1e-7)


@pytest.mark.parametrize("name", SMOOTH)
def test_first_and_second_derivatives(name):
    check_derivatives(ROWS[name])


def test_the_derivative_checks_reach_every_gradient_rule(monkeypatch):
    everything = [*vars(primitives).values(), *vars(attention).values(), *vars(pooling).values()]
    unused = {p.name for p in everything if isinstance(p, Primitive) and p.rule}

    def noting(primitive):
        def rule(*inputs, original=primitive.rule, **params):
            unused.discard(primitive.name)
            return original(*inputs, **params)

        return rule

    for primitive in {p for p in everything if isinstance(p, Primitive) and p.rule}:
        monkeypatch.setattr(primitive, "rule", noting(primitive))
    for name in SMOOTH:
        check_derivatives(ROWS[name])
    assert not unused


def test_the_table_has_every_function():
    functions = {
        name
        for name, value in vars(froog).items()
        if inspect.isfunction(value) and value.__module__.startswith("froog.functions")
    }
    in_test_array_api = (
        "autocast can_cast empty empty_like finfo from_dlpack iinfo isdtype nonzero result_type"
    )
    elsewhere = {*in_test_array_api.split(), *(name for name in functions if name.startswith("unique_"))}
    assert functions - {name.split()[0] for name in ROWS} == elsewhere
