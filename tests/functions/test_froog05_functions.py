"""Custom operations, as froog 0.5 programs write them."""

import numpy as np
import pytest

import froog
from froog.gradient import gradcheck
from froog.tensor import Function, Tensor, register


class Scale(Function):
    @staticmethod
    def forward(ctx, x, y, factor=2.0):
        ctx.save_for_backward(x, y)
        return x * y * factor

    @staticmethod
    def backward(ctx, grad):
        x, y = ctx.saved_tensors
        grad *= ctx.factor
        return grad * y, grad * x


class Noisy(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.noise = np.random.rand(*x.shape).astype(x.dtype)
        return x * ctx.noise

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.noise


@pytest.fixture
def name():
    yield "custom"
    del Tensor.custom


def test_apply_with_keywords_defaults_and_broadcasting(mode, device):
    @mode
    def run(x, y):
        out = Scale.apply(Scale, x, y) + Scale.apply(x, y, factor=3.0)
        out.sum().backward()
        return out

    for value in (1.0, 2.0):
        x, y = (Tensor(data, device=device, requires_grad=True) for data in ([value, 3], [10]))
        assert run(x, y).tolist() == [50 * value, 150]
        assert (x.grad.tolist(), y.grad.tolist(), x.grad.device) == ([50, 50], [5 * (value + 3)], device)


def test_register_adds_a_method(name):
    register(name, Scale)
    assert Tensor([1, 2]).custom(Tensor([3]), factor=1.0).tolist() == [3, 6]
    assert Tensor.custom(Tensor([1]), Tensor([3])).tolist() == [6]
    assert gradcheck(lambda x: x.custom(x), Tensor([1, 2]))


def test_register_for_the_gpu_receives_buffers(name, mode, device):
    seen = []

    class OnDevice(Function):
        @staticmethod
        def forward(ctx, x):
            seen.append(froog.is_buffer(x))
            return x

        backward = forward

    register(name, OnDevice, gpu=True)
    register(name, Noisy)
    x = Tensor([1, 2], device=device, requires_grad=True)
    mode(lambda x: x.custom().sum().backward())(x)
    assert all(seen) and bool(seen) == (device != "cpu") == (x.grad.tolist() == [1, 1])


def test_each_run_has_its_own_ctx(mode):
    def f(x):
        out = Noisy.apply(x)
        return out.sum(), out

    around = froog.grad(lambda x: (lambda sums, out: (sums.sum(), out))(*froog.vmap(f)(x)), has_aux=True)
    for transformed in (froog.grad(f, has_aux=True), froog.vmap(froog.grad(f, has_aux=True)), around):
        run = mode(transformed)
        np.random.seed(0)
        results = [run(Tensor.ones(3, 2)) for _ in range(2)]
        np.random.seed(0)
        for gradient, out in results:
            assert gradient.tolist() == out.tolist() == np.random.rand(3, 2).astype(np.float32).tolist()


def test_gradients_around_nested_vmaps_reach_shared_inputs(mode):
    x, w = Tensor([[1, 2, 3], [4, 5, 6]]), Tensor(10.0)
    f = froog.grad(lambda x, w: froog.vmap(froog.vmap(lambda x: Scale.apply(x, w)))(x).sum(), (0, 1))
    dx, dw = mode(f)(x, w)
    assert (dx.tolist(), dw.item()) == ([[20] * 3] * 2, 42)


def test_a_second_derivative_is_refused_not_zero():
    with pytest.raises(RuntimeError, match="Scale.*cannot be differentiated"):
        froog.grad(froog.grad(lambda x: Scale.apply(x, x)))(1.0)


@pytest.mark.parametrize("returned, message", [(np.ones(5), r"shape \(5,\)"), ((1.0, 1.0), "2 gradients")])
def test_a_wrong_gradient_is_named(returned, message):
    class Wrong(Noisy):
        backward = staticmethod(lambda ctx, grad: returned)

    with pytest.raises(ValueError, match=f"Wrong: backward returned {message}"):
        Wrong.apply(Tensor([1, 2])).sum().backward()


def test_gradcheck_finds_a_wrong_gradient():
    class Wrong(Scale):
        backward = staticmethod(lambda ctx, grad: (grad, None))

    assert not gradcheck(lambda x: Wrong.apply(x, x), Tensor([1, 2]))


def test_an_error_in_forward_reaches_the_caller(mode):
    class Picky(Function):
        @staticmethod
        def forward(ctx, x):
            if (x < 0).any():
                raise ArithmeticError("negative")
            return x

    run = mode(lambda x: Picky.apply(x) + 1)
    with pytest.raises(ArithmeticError, match="negative"):
        run(Tensor([-1]))
    assert run(Tensor([1])).tolist() == [2]
