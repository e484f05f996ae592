"""Add an operation of your own, on NumPy arrays, and check its gradient against finite differences."""

import numpy as np

from froog.gradient import gradcheck
from froog.tensor import Function, Tensor, register


class Huber(Function):
    """Half the square near zero, and linear beyond `delta`."""

    @staticmethod
    def forward(ctx, x, delta=1.0):
        slope = np.clip(x, -delta, delta)
        ctx.save_for_backward(slope)
        return slope * (x - slope / 2)

    @staticmethod
    def backward(ctx, grad):
        (slope,) = ctx.saved_tensors
        return grad * slope


class WrongHuber(Huber):
    @staticmethod
    def backward(ctx, grad):
        (slope,) = ctx.saved_tensors
        return grad * np.sign(slope)


register("huber", Huber)

x = Tensor(np.array([-3.0, -0.5, 0.25, 2.0]))
x.huber().sum().backward()
print("values:  ", x.huber().tolist())
print("gradient:", x.grad.tolist())
print("gradcheck of the right gradient:", gradcheck(lambda t: t.huber(delta=1.5), x))
print("gradcheck of a wrong one:", gradcheck(lambda t: WrongHuber.apply(WrongHuber, t), x))
