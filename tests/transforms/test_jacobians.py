"""`jacobian` and `hessian` against PyTorch's."""

import numpy as np
import pytest
from science_support import assert_close, draw, on, torch

import froog


def function(a, b):
    return (a @ b).sin(), (a**2).sum(0) * b


@pytest.mark.parametrize("transform", ["jacobian", "hessian"])
def test_several_arguments_and_results(transform, mode):
    arrays = draw(2, 3), draw(3)
    twin = torch.func.hessian if transform == "hessian" else torch.func.jacrev
    got = mode(getattr(froog, transform)(function, (0, 1)))(*on("cpu", *arrays))
    want = twin(function, (0, 1))(*map(torch.tensor, arrays))
    leaves = torch.utils._pytree.tree_leaves
    assert_close(leaves(got), leaves(want), 1e-10)


def test_many_outputs_of_few_inputs_need_no_large_identity():
    t = np.linspace(0, 1, 200_000)
    found = froog.jacobian(lambda p: p["a"] * (p["b"] * t).exp())({"a": np.float64(2), "b": np.float64(-1)})
    assert_close([found["a"], found["b"]], [np.exp(-t), 2 * t * np.exp(-t)], 1e-12)


def test_under_vmap_and_with_an_extra_result():
    x = draw(4, 3)
    found, extra = froog.vmap(froog.hessian(lambda x: ((x**3).sum(), x * 2), has_aux=True))(*on("cpu", x))
    assert_close([found, extra], [6 * x[..., None] * np.eye(3), x * 2], 1e-12)
    with pytest.raises(TypeError, match="jacobian.*real floats, not int64"):
        froog.jacobian(froog.argmax)(x)
