"""`topk` on long rows, which takes no full sort, against NumPy's stable one."""

import numpy as np
import pytest

import froog


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "k"),
    [("float32", (5, 1237), 1, 9), ("float32", (2, 700, 3), 1, 1), ("int32", (625, 2), 0, 25)],
)
def test_ties_and_nan_come_in_the_order_of_a_stable_sort(dtype, shape, axis, k, largest, device, mode):
    rng = np.random.default_rng(0)
    top = mode(lambda x: froog.topk(x, k, axis, largest=largest))
    for levels, odd in (3, 0), (5000, 0), (50, 0.005), (50, 0.999):
        x = rng.integers(-levels, levels, shape).astype(dtype)
        if dtype == "float32":
            edges = rng.choice([np.nan, np.inf, -np.inf], shape, p=[0.99, 0.008, 0.002])
            x = np.where(rng.random(shape) < odd, edges, x).astype(dtype)
        ranks = np.unique(x, return_inverse=True)[1].reshape(shape)
        expected = np.argsort(-ranks if largest else ranks, axis, stable=True).take(range(k), axis)
        values, indices = top(froog.asarray(x, device=device))
        np.testing.assert_array_equal(indices.numpy(), expected)
        np.testing.assert_array_equal(values.numpy(), np.take_along_axis(x, expected, axis))


def test_gradients_reach_the_chosen_values(mode):
    x = np.random.default_rng(0).permutation(2000).reshape(2, 1000).astype(np.float32)
    gradient = mode(froog.vmap(froog.grad(lambda row: froog.topk(row, 3).values.sum())))(froog.asarray(x))
    np.testing.assert_array_equal(gradient.numpy(), x >= np.sort(x)[:, -3:-2])
