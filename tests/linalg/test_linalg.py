"""froog.linalg against PyTorch: values, two derivatives, batches, and matrices that are awkward."""

import numpy as np
import pytest
from science_support import assert_close, compare, compare_mapped, draw, on, torch

import froog
from froog import linalg


def adjoint(a):
    return a.mT.conj()


def definite(xp, a):
    return a @ adjoint(a) / a.shape[-1] + xp.eye(a.shape[-2], dtype=a.dtype, device=a.device)


def projectors(vectors):
    """They do not depend on the vectors' signs."""
    return vectors[..., :, None, :] * vectors.conj()[..., None, :, :]


def of_eigh(xp, a):
    values, vectors = xp.linalg.eigh(a + adjoint(a))
    return values, projectors(vectors)


def of_eig(xp, a):
    values, vectors = xp.linalg.eig(a)
    return xp.sum(xp.exp(values), -1), xp.sum(projectors(vectors) * values[..., None, None, :], -1)


def of_svd(xp, a):
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    return s, projectors(u), u @ vh


def of_qr(xp, a):
    q, r = xp.linalg.qr(a)
    signs = xp.sign(xp.linalg.diagonal(r).real).detach()
    return q * signs[..., None, :], r * signs[..., None]


def triangular(**options):
    return lambda xp, a, b: xp.linalg.solve_triangular(definite(xp, a), b, **options)


SQUARE, TALL, WIDE = (2, 3, 3), (2, 4, 3), (2, 3, 5)
CASES = {
    "cholesky": (lambda xp, a: xp.linalg.cholesky(definite(xp, a)), SQUARE),
    "cholesky upper": (lambda xp, a: xp.linalg.cholesky(definite(xp, a), upper=True), (4, 4)),
    "solve": (lambda xp, a, b: xp.linalg.solve(a, b), SQUARE, WIDE),
    "solve shared": (lambda xp, a, b: xp.linalg.solve(a, b), (3, 3), WIDE),
    "solve vector": (lambda xp, a, b: xp.linalg.solve(a, b), SQUARE, (3,)),
    "solve_triangular": (triangular(upper=False), SQUARE, WIDE),
    "solve_triangular upper": (triangular(upper=True), (3, 3), (3, 2)),
    "solve_triangular right": (triangular(upper=True, left=False, unitriangular=True), SQUARE, TALL),
    "inv": (lambda xp, a: xp.linalg.inv(a), SQUARE),
    "det": (lambda xp, a: xp.linalg.det(a), SQUARE),
    "slogdet": (lambda xp, a: tuple(xp.linalg.slogdet(a)), (4, 4)),
    "eigh": (of_eigh, SQUARE),
    "eigvalsh": (lambda xp, a: xp.linalg.eigvalsh(a + adjoint(a)), SQUARE),
    "eig": (of_eig, SQUARE),
    "svd": (of_svd, TALL),
    "svd wide": (of_svd, WIDE),
    "svdvals": (lambda xp, a: xp.linalg.svdvals(a), WIDE),
    "qr": (of_qr, TALL),
    "qr wide": (of_qr, WIDE),
    "pinv": (lambda xp, a: (xp.linalg.pinv(a), xp.linalg.pinv(a.mT)), TALL),
    "lstsq": (lambda xp, a, b: xp.linalg.lstsq(a, b).solution, TALL, (2, 4, 2)),
    "matrix_exp": (lambda xp, a: xp.linalg.matrix_exp(a), SQUARE),
    "matrix_power": (lambda xp, a: [xp.linalg.matrix_power(a, n) for n in (1, 5, -2)], SQUARE),
    "cross": (lambda xp, a, b: (xp.linalg.cross(a, b), xp.linalg.vecdot(a, b)), TALL, (1, 4, 3)),
    "vector_norm": (lambda xp, a: [xp.linalg.vector_norm(a, ord=p) for p in (1, 2, 3, -1, np.inf)], TALL),
    "matrix_norm": (
        lambda xp, a: [xp.linalg.matrix_norm(a, ord=p) for p in ("fro", "nuc", 1, -2, np.inf)],
        TALL,
    ),
}
KINDS = pytest.mark.parametrize("complex", [False, True], ids=["real", "complex"])


def inputs(name, complex, lead=()):
    return [draw(*lead, *shape, complex=complex) for shape in CASES[name][1:]]


@KINDS
@pytest.mark.parametrize("name", CASES)
def test_values_and_two_derivatives(name, complex):
    compare(CASES[name][0], inputs(name, complex))


@pytest.mark.parametrize("name", CASES)
def test_vmap(name):
    compare_mapped(CASES[name][0], inputs(name, complex=True, lead=(2,)))


@pytest.mark.parametrize("name", [name for name in CASES if " " not in name and "norm" not in name])
def test_jitted_on_each_device(name, device):
    compare(CASES[name][0], inputs(name, complex=False), device, froog.jit, order=1, single=True)


@pytest.mark.parametrize(
    "name", ["cholesky", "solve", "solve_triangular", "slogdet", "eigh", "svd wide", "qr"]
)
def test_complex_on_each_device(name, device, mode):
    compare(CASES[name][0], inputs(name, complex=True), device, mode, order=0, single=True)


@KINDS
def test_large_triangles_go_by_blocks(complex, device):
    def function(xp, a, b):
        factor = xp.linalg.cholesky(definite(xp, a))
        return xp.linalg.solve_triangular(factor, b, upper=False), factor

    compare(function, [draw(2, 150, 9, complex=complex), draw(2, 150, 70, complex=complex)], device, order=1)


@pytest.mark.parametrize("shape", [(65, 65), (2, 128, 128), (201, 201)])
def test_large_systems_go_by_elimination(shape, device):
    def function(xp, a, b):
        return xp.linalg.solve(a, b), xp.linalg.solve(a.mT, b), xp.linalg.inv(a), *xp.linalg.slogdet(a)

    a = np.linalg.qr(draw(*shape))[0] * 1.5  # well conditioned, and its rows must be swapped
    compare(function, [a, draw(*shape[:-1], 3)], device, order=1)


def test_a_large_singular_matrix_has_a_determinant(device, mode):
    a = np.tile(np.eye(70, dtype=np.float32)[::-1], (2, 1, 1))
    a[1, 5] = 0
    sign, log = mode(linalg.slogdet)(froog.asarray(a, device=device))
    assert (sign.tolist(), log.tolist()) == ([-1, 0], [0, -np.inf])


@pytest.mark.parametrize("shape", [(4, 2), (2, 4), (0, 3), (3, 0), (0, 2, 2)])
def test_complete_bases(shape, device):
    (a,) = on(device, draw(*shape), single=True)
    (u, s, vh), (q, r), k = linalg.svd(a), linalg.qr(a, mode="complete"), min(shape[-2:])
    assert_close([u[..., :k] * s[..., None, :] @ vh[..., :k, :], q @ r], [a.numpy()] * 2, 1e-5)
    for basis, size in (u, shape[-2]), (q, shape[-2]), (vh, shape[-1]):
        assert_close(basis @ basis.mT, np.broadcast_to(np.eye(size), (*shape[:-2], size, size)), 1e-5)


@pytest.mark.parametrize("call", [linalg.cholesky, linalg.inv, lambda a: linalg.solve(a, a)])
@pytest.mark.parametrize("size", [3, 70])
def test_the_matrix_that_fails_is_named(call, size, device, mode):
    a = np.tile(np.eye(size, dtype=np.float32), (2, 4, 1, 1))
    a[1, 2, 1, 1] = 0
    for batch, place in (a, r"matrix \(1, 2\) of"), (a[1], "matrix 2 of"), (a[1, 2], "the matrix"):
        with pytest.raises(linalg.LinAlgError, match=place):
            mode(call)(froog.asarray(batch, device=device))


def polar(a):
    u, _, vh = linalg.svd(a)
    return (u @ vh * np.arange(9.0).reshape(3, 3)).sum()


def differences(function, a, step=1e-6):
    def at(direction):
        return function(froog.asarray(a + step * direction.reshape(a.shape))).numpy().squeeze()

    slopes = np.array([(at(row) - at(-row)) / (2 * step) for row in np.eye(a.size)])
    return slopes.reshape(a.shape + slopes.shape[1:])


@pytest.mark.parametrize(
    "function",
    [
        linalg.det,
        polar,
        lambda a: (linalg.eigvalsh(a + a.T) ** 3).sum(),
        lambda a: linalg.eigh(a + a.T).eigenvalues.exp().sum() + (linalg.eigh(a + a.T)[1] ** 2).sum(),
        lambda a: linalg.matrix_norm(a, ord="nuc"),
        lambda a: (linalg.pinv(a) ** 2).sum(),
        lambda a: linalg.matrix_exp(a)[0, 1],
    ],
)
def test_gradients_at_repeated_values(function):
    a = 2 * np.eye(3)
    assert_close(froog.grad(function)(a), differences(function, a), 1e-6)


@pytest.mark.parametrize("rank", [0, 1, 2, 3])
def test_a_determinant_has_two_derivatives_at_any_rank(rank):
    a = np.round(draw(3, rank) * 3) @ np.round(draw(rank, 3) * 3)
    assert_close(froog.grad(linalg.det)(a), differences(linalg.det, a, 1e-3), 1e-6)
    assert_close(froog.hessian(linalg.det)(a), differences(froog.grad(linalg.det), a, 1e-3), 1e-6)


def test_deficient_ranks():
    a, b = draw(6, 2) @ draw(2, 4), draw(6)
    solution, residuals, rank, _ = linalg.lstsq(a, b)
    want = np.linalg.lstsq(a, b)[0]
    assert_close([solution, residuals, rank], [want, [np.sum((a @ want - b) ** 2)], 2], 1e-9)
    assert linalg.matrix_rank(np.stack([a, a * 0]), rtol=froog.asarray([1e-6, 0.1])).tolist() == [2, 0]
    assert_close(froog.grad(lambda a: (linalg.svd(a).S ** 2).sum())(a), 2 * a, 1e-9)


def test_norms_neither_overflow_nor_fail_at_zero():
    x = froog.Tensor([[3e30, -4e30], [3e-30, 4e-30], [0, 0]])
    value, pullback = froog.vjp(lambda x: linalg.vector_norm(x, axis=1), x)
    np.testing.assert_allclose(value.numpy(), [5e30, 5e-30, 0], rtol=1e-6)
    assert_close(pullback(froog.ones(3))[0], np.array([[0.6, -0.8], [0.6, 0.8], [0, 0]]), 1e-6)
    a = draw(2, 3, 4)
    for options in {}, {"axis": 1, "ord": 0}, {"axis": (2, 0), "ord": 1, "keepdims": True}:
        assert_close(linalg.norm(a, **options), np.linalg.norm(a, **options), 1e-12)


def test_exponentials_of_all_sizes_in_one_batch(mode):
    a = draw(4, 5, 5) * np.array([0, 1e-3, 1, 40])[:, None, None]
    for got, want in zip(mode(linalg.matrix_exp)(*on("cpu", a)), torch.linalg.matrix_exp(torch.tensor(a))):
        assert_close(got, want, 1e-11)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: linalg.inv(froog.ones((2, 3))), r"inv.*square.*\(2, 3\)"),
        (lambda: linalg.svd(froog.ones(3)), r"svd.*\(3,\)"),
        (lambda: linalg.solve(froog.ones((4, 3, 3)), froog.ones((4, 3))), r"solve.*b\[..., None\]"),
        (lambda: linalg.cholesky([[froog.nan]]), "cholesky.*positive definite"),
        (lambda: linalg.matrix_norm(froog.eye(2), ord=3), "matrix_norm.*3"),
        (lambda: linalg.norm(froog.eye(2), dim=1), "axis="),
    ],
)
def test_errors_name_the_operation(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
