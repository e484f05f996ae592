"""Complex tensors against PyTorch and NumPy."""

import pickle

import numpy as np
import pytest
from science_support import assert_close, compare, compare_mapped, draw, on, torch

import froog
from froog import nn, optim

CELLWISE = [
    "abs",
    "acos",
    "acosh",
    "angle",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "conj",
    "cos",
    "cosh",
    "exp",
    "expm1",
    "imag",
    "log",
    "log10",
    "log1p",
    "log2",
    "negative",
    "real",
    "reciprocal",
    "rsqrt",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "tan",
    "tanh",
]
CASES = {
    "arithmetic": lambda xp, a, b: (a + b, a - 2j, a * b, a / b, a**b, a**3, 2**a, a.real * b, b / a.imag),
    "products": lambda xp, a, b: (a @ b.mT, a.real[0] * 1j @ b.mT, xp.einsum("ij,kj,il->kl", a, b, a)),
    "sums": lambda xp, a, b: (xp.sum(a, 0), xp.mean(a * b), xp.prod(a, 1), xp.std(b, correction=1)),
    "movement": lambda xp, a, b: (
        xp.concat([a, b.real]).mT[1:, ::2],
        a[[2, 0, 2]],
        xp.where(a.real > 0, a, 1j * b),
        xp.tril(a),
        xp.diag(b[0]),
    ),
}


@pytest.mark.parametrize("name", CELLWISE)
def test_functions_and_their_two_derivatives(name):
    compare(lambda xp, z: getattr(xp, name)(z) + 0, [draw(12, complex=True)])


def test_every_function_as_a_device_computes_it(device):
    compare(
        lambda xp, z: [getattr(xp, name)(z) + 0 for name in CELLWISE],
        [draw(40, complex=True)],
        device,
        froog.jit,
        order=0,
        single=True,
    )


@pytest.mark.parametrize("name", CASES)
def test_operations(name, device, mode):
    arrays, is_quick = (
        [draw(3, 4, complex=True), draw(3, 4, complex=True)],
        mode(len) is len and device == "cpu",
    )
    compare(CASES[name], arrays, device, mode, order=2 if is_quick else 1, single=not is_quick)


@pytest.mark.parametrize("name", CASES)
def test_vmap(name):
    compare_mapped(CASES[name], [draw(2, 3, 4, complex=True), draw(2, 3, 4, complex=True)])


def test_large_parts_do_not_overflow(device, mode):
    a, b = np.complex64([3e30 + 4e30j, 1e-30 - 1e-30j]), np.complex64([1e30 - 2e30j, 3e-30 + 1e-30j])
    found = mode(lambda a, b: (abs(a), a / b, a.sqrt(), a.log(), a.sign()))(*on(device, a, b))
    a, b = a.astype(complex), b.astype(complex)
    for got, want in zip(found, (abs(a), a / b, np.sqrt(a), np.log(a), np.sign(a)), strict=True):
        np.testing.assert_allclose(got.numpy(), want, rtol=1e-5)


def test_questions_and_the_gradient_at_zero(device, mode):
    z = np.complex64([0, 1j, 2.5 - 0.6j, complex(1, np.inf), complex(np.nan, 0)])
    names = "isnan", "isinf", "isfinite", "round", "logical_not"
    found = mode(lambda z: [z == 1j, *(getattr(froog, name)(z) for name in names)])(*on(device, z))
    for got, want in zip(found, [z == 1j, *(getattr(np, name)(z) for name in names)], strict=True):
        np.testing.assert_array_equal(got.numpy(), want, strict=True)
    assert mode(froog.grad(lambda z: abs(z).sum()))(*on(device, z[:2])).tolist() == [0, 1j]


def test_promotion_is_pytorchs():
    names = "int32", "float32", "float64", "complex64", "complex128"

    def operands(xp):
        return [xp.ones(shape, dtype=getattr(xp, name)) for name in names for shape in ((), (2,))]

    for a, twin_a in zip(operands(froog), operands(torch)):
        for b, twin_b in zip([*operands(froog), 2, 0.5, 1j], [*operands(torch), 2, 0.5, 1j]):
            assert f"torch.{(a * b).dtype}" == str((twin_a * twin_b).dtype)
    assert froog.asarray([1j]).dtype == froog.Tensor([1j]).dtype == froog.full(2, 1j).dtype == froog.complex64


def test_loops_and_functions_on_arrays(device, mode):
    class Doubled(froog.tensor.Function):
        forward = backward = staticmethod(lambda ctx, z: 2 * z)

    def run(z):
        last, steps = froog.scan(lambda w, x: (w * x + 1j, w), z[0], z[1:])
        return abs(froog.cond(last.real.sum() > 0, Doubled.apply, froog.conj, steps)).sum() + last.imag.sum()

    z = draw(4, 3, complex=True)
    expected = [x.numpy() for x in froog.value_and_grad(run)(*on("cpu", z))]
    assert_close(mode(froog.value_and_grad(run))(*on(device, z, single=True)), expected, 1e-5)


def test_complex_weights_train_as_in_pytorch(device, mode):
    start, x = draw(3, 2, complex=True).astype(np.complex64), draw(4, 3, complex=True).astype(np.complex64)
    ours, theirs = nn.Parameter(*on(device, start)), torch.tensor(start, requires_grad=True)
    adam, twin = optim.AdamW([ours], lr=0.1), torch.optim.AdamW([theirs], lr=0.1)

    @mode
    def step(x):
        abs(x @ ours - 1).sum().backward()
        optim.clip_grad_norm([ours], 1.0)
        adam.step()

    for _ in range(3):
        step(froog.asarray(x, device=device))
        twin.zero_grad()
        abs(torch.from_numpy(x) @ theirs - 1).sum().backward()
        torch.nn.utils.clip_grad_norm_([theirs], 1.0)
        twin.step()
    assert_close(ours, theirs, 1e-5)


def test_parts_are_attributes_and_methods(device):
    z = froog.asarray([1 + 2j], device=device)
    assert z.real.tolist() == z.real().tolist() == [1] and pickle.loads(pickle.dumps(z.imag)).tolist() == [2]
    if device in ("cpu", "cuda"):
        assert froog.from_dlpack(torch.from_dlpack(z) * 2).tolist() == [2 + 4j]


@pytest.mark.parametrize(
    "call",
    [
        lambda z: z < 1,
        lambda z: z.max(),
        lambda z: z.sort(),
        lambda z: z.relu(),
        lambda z: z % 2,
        lambda z: z.softmax(),
        lambda z: z.astype(froog.float32),
        lambda z: z.sum().backward(),
        froog.grad(froog.sum),
        froog.lgamma,
    ],
)
def test_what_has_no_meaning_is_refused(call, mode):
    with pytest.raises(TypeError, match="complex|imaginary"):
        mode(call)(froog.Tensor([1j, 2]))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_files(dtype, device, tmp_path):
    array, path = draw(2, 3, complex=True).astype(dtype), tmp_path / "state"
    (z,) = on(device, array)
    froog.save({"turned": z.T, "one": z[0, 0], "none": z[:0]}, path)
    for got, want in zip(
        map(froog.load(path).get, ["turned", "one", "none"]), [array.T, array[0, 0], array[:0]]
    ):
        np.testing.assert_array_equal(got.numpy(), want, strict=True)
    torch.save({"z": torch.from_numpy(array)}, path)
    np.testing.assert_array_equal(froog.load(path)["z"].numpy(), array, strict=True)
