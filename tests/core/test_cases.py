"""Gradients and numbers that tensor libraries are known to get wrong."""

import math
import warnings

import numpy as np
import pytest

import froog
from froog import Tensor
from froog.nn import functional as F


@pytest.fixture
def gradients(device, mode):
    def compute(function, *values):
        def run(*inputs):
            froog.sum(function(*inputs)).backward()
            return [x.grad for x in inputs]

        return [
            g.tolist() for g in mode(run)(*(Tensor(v, device=device, requires_grad=True) for v in values))
        ]

    return compute


@pytest.fixture
def result(device, mode):
    return lambda function, *values: mode(function)(
        *(froog.asarray(v, device=device) for v in values)
    ).numpy()


def test_ties_share_the_gradient_of_max_but_not_of_pooling(gradients):
    assert gradients(froog.max, [5, 1, 5, 5])[0] == pytest.approx([1 / 3, 0, 1 / 3, 1 / 3])
    assert gradients(lambda x: x.reshape(1, 1, 2, 2).max_pool2d(), [5, 1, 5, 5]) == [[1, 0, 0, 0]]


def test_powers_of_zero(gradients):
    assert gradients(lambda x: x ** [3, 0, 2], [0, 0, -3])[0] == pytest.approx([0, 0, -6])


def test_broadcast_gradients_return_to_their_shapes(gradients):
    assert gradients(froog.multiply, np.ones((3, 1), "f"), np.ones((1, 4), "f")) == [[[4]] * 3, [[3] * 4]]
    assert gradients(froog.add, np.ones(4, "f"), np.ones((2, 3, 4), "f")) == [[6] * 4, [[[1] * 4] * 3] * 2]


def test_repeated_indices_add_up(gradients):
    assert gradients(lambda x: x[[2, 0, 2, 2]] * [1, 2, 3, 4], [1, 1, 1]) == [[2, 0, 8]]


def test_saturated_sigmoid(gradients):
    gradients(froog.exp, [0])  # lets a device give its one-time notices
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert gradients(froog.sigmoid, [-150, 0, 150]) == [[0, 0.25, 0]]


def test_a_value_used_three_times(gradients):
    assert gradients(lambda x: (h := x * x) * h + h, 3) == [114]


def test_a_chain_of_100000_additions_needs_no_recursion():
    x = y = Tensor(1)
    for _ in range(100_000):
        y = y + x
    y.backward()
    del y
    assert x.grad.item() == 100_001


def test_60_stacked_diamonds(gradients):
    def diamonds(x):
        for _ in range(60):
            x = x * 0.5 + x * 1.5
        return x

    assert gradients(diamonds, 1) == [2.0**60]


def test_a_weight_updated_before_backward_gives_the_old_gradient(gradients):
    def function(w):
        loss = w * w * w
        with froog.no_grad():
            w -= 1
        return loss

    assert gradients(function, 2) == [12]


def test_gradients_flow_through_updates(gradients):
    def function(x):
        total, out = froog.zeros((), device=x.device), froog.zeros(3, device=x.device)
        for i in range(2):
            total += (x * x).sum()
            out[i] = x[i] * 10
        return total + out.sum()

    assert gradients(function, [1, 2]) == [[14, 18]]


def test_reading_a_value_leaves_gradients_alone(device):
    x = Tensor([1, 2], device=device)
    y = x * x
    assert "4." in repr(y) and y.tolist() == [1, 4] and float(y[0]) == 1
    y.sum().backward()
    assert x.grad.tolist() == [2, 4]


def test_cross_entropy_of_extreme_logits(result):
    assert result(F.cross_entropy, [[1, -math.inf, 1]], [0]) == pytest.approx(0.693147)
    assert result(F.cross_entropy, [[2000.0, 0]], [1]) == 2000


@pytest.mark.parametrize("wrong", [7, -7, 2**40])
def test_an_index_or_label_out_of_range_is_named(result, wrong):
    for function in F.cross_entropy, lambda x, i: x[:, i], lambda x, i: x.take_along_axis(i[None]):
        with pytest.raises(IndexError, match=str(wrong)):
            result(function, [[1.0, 2, 3]], [wrong])


def test_a_long_mean_does_not_drift(result):
    mean = result(lambda x: x.mean(axis=0), np.full((500_000, 2), 0.7, np.float32))
    np.testing.assert_allclose(mean, 0.7, rtol=0, atol=1e-6)


def test_a_float16_mean_does_not_overflow():
    x = froog.full((100_000,), 300, froog.float16)
    assert (x.mean().item(), x.var().item(), x.mean().dtype) == (300, 0, froog.float16)


def test_a_scalar_beyond_float16_still_scales_it(result):
    scaled = result(
        lambda x: froog.stack([x[0] / 100_000, 1e6 * x[1]]), np.array([50_000, 2**-10], np.float16)
    )
    assert scaled.dtype == np.float16
    assert scaled.tolist() == pytest.approx([0.5, 976.56], rel=1e-3)


def test_integers_compare_with_numbers_beyond_their_type(result):
    assert result(lambda x: (x != -1) & (x < 256), np.array([0, 255], np.uint8)).all()


def test_integer_division_is_exact_and_rounds_down(result):
    both = result(lambda a, b: froog.stack([a // b, a % b]), [-9, 9, 16777217], [4, -4, 1])
    assert both.tolist() == [[-3, -3, 16777217], [3, -3, 0]]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_sum_that_wraps_around_is_negative(result, dtype):
    x = np.array([np.iinfo(dtype).max, 3], dtype)
    assert result(lambda x: froog.maximum(x + x, 0), x).tolist() == [0, 6]


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_the_extremes_of_negated_integers(result, dtype):
    x = np.array([[1, -3, 4, 0], [2, 5, -7, 9]], dtype)
    found = result(lambda x: froog.stack([froog.max(-x, axis=1), froog.min(-x, axis=1)]), x)
    assert found.tolist() == [[3, 7], [-4, -9]]


def test_float64_is_rounded_to_float16_only_once(result, device):
    if device in ("webgpu", "metal"):
        pytest.skip("WebGPU has no float64")
    tie = 1 + 2.0**-11
    x = np.array(
        [tie, tie + 1e-12, -tie - 1e-12, tie + 2.0**-10 - 1e-12, 65520 - 1e-9, 1e300, 1e-300, np.nan]
    )
    wanted = [1, 1 + 2.0**-10, -1 - 2.0**-10, 1 + 2.0**-10, 65504, np.inf, 0, np.nan]
    np.testing.assert_array_equal(result(lambda x: x.astype(froog.float16), x), wanted)


def test_bfloat16_sorts_nan_last(result):
    order = result(lambda x: froog.argsort(x.astype(froog.bfloat16)), [np.nan, 2, np.nan, 1])
    assert order.tolist() == [3, 1, 0, 2]


def test_empty_and_0d_tensors(result):
    assert result(froog.matmul, np.ones((2, 0), "f"), np.ones((0, 3), "f")).tolist() == [[0] * 3] * 2
    assert np.isnan(result(froog.mean, np.ones(0, "f")))
    scalars = result(lambda x: froog.stack([froog.sum(x), x.max(), x.var(), x.argmax(), x[...], x.T]), 3.0)
    assert scalars.tolist() == [3, 3, 0, 0, 3, 3]


def test_unusual_arrays_are_read_and_never_written(device, mode):
    base = np.arange(6, dtype=np.float32).reshape(2, 3)
    frozen = base.copy()
    frozen.flags.writeable = False

    @mode
    def function(x):
        x += 1
        x[0, 0] = 9
        return x @ x.T

    for array in frozen, base[::-1, ::-1], np.broadcast_to(base[0], (2, 3)), base.astype(">f4"), base:
        before, expected = array.copy(), array + 1
        expected[0, 0] = 9
        np.testing.assert_array_equal(function(Tensor(array, device=device)).numpy(), expected @ expected.T)
        np.testing.assert_array_equal(array, before)


def test_numpy_on_the_left_gives_a_tensor(gradients):
    assert gradients(lambda t: np.float32(3) * t, [1, 2]) == [[3, 3]]
    assert gradients(lambda t: np.ones((2, 2)) + t, [1, 2]) == [[2, 2]]
    assert gradients(lambda t: np.ones((3, 2)) @ t, [1, 2]) == [[3, 3]]


def test_two_habits_from_pytorch_say_what_to_write_instead():
    x = froog.Tensor([1.0])
    with pytest.raises(TypeError, match=r"set this tensor's \.grad"):
        (x * 2).backward(froog.Tensor([3.0]))
    assert x.grad is None
    with pytest.raises(TypeError, match="use astype"):
        x.to(froog.float16)
