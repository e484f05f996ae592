"""Initialisers. Each fills a tensor in place, drawing from `numpy.random`, and returns it."""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable

import numpy as np

from froog.core.tensor import Tensor, produced
from froog.nn._checks import one_of
from froog.nn.module import Parameter
from froog.support.interrupts import Override

__all__ = [
    "calculate_gain", "constant_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "orthogonal_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip


class _Loading(threading.local):
    room: float | None = None  # for the cells of new parameters, while a model is built for a file


_loading = _Loading()


def _skipped(weights: float = math.inf) -> Override:
    """Leave out the random draws, for a model into which at most so many `weights` are about to be loaded."""
    return Override(_loading, {"room": weights})


def _fill(tensor: Tensor, values: np.ndarray) -> Tensor:
    return tensor.assign(Tensor(values, dtype=tensor.dtype, requires_grad=False))


def _draw(tensor: Tensor, draw: Callable[[], np.ndarray]) -> Tensor:
    if _loading.room is not None:
        return tensor
    return tensor.assign(produced(draw, tensor.shape, tensor.dtype, "cpu"))


def _parameter(*shape: int, value: float = 0, bound: float = 0) -> Parameter:
    """A float32 parameter: `value` everywhere, or uniform within `bound`."""
    cells = math.prod(map(operator.index, shape))
    if _loading.room is not None:
        _loading.room -= cells
        if _loading.room < 0:
            raise ValueError("it describes a model with more weights than it holds")
        if not value:
            return Parameter(np.broadcast_to(np.float32(0), shape))  # takes no memory
    parameter = Parameter(np.full(shape, value, np.float32) if value else np.zeros(shape, np.float32))
    if bound:
        uniform_(parameter, -bound, bound)
    return parameter


def _fans(name: str, tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError(f"{name}: needs a weight of at least two axes, (out, in, ...), not {tensor.shape}")
    taps = math.prod(tensor.shape[2:])
    return max(tensor.shape[1] * taps, 1), max(tensor.shape[0] * taps, 1)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps variance steady through an activation. `param` is leaky ReLU's slope.

    >>> nn.init.calculate_gain("linear")
    1.0
    """
    slope = 0.01 if param is None else param
    gains = dict.fromkeys(("linear", "sigmoid"), 1.0)
    gains.update({f"{kind}{rank}d": 1.0 for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)})
    gains.update(tanh=5 / 3, relu=math.sqrt(2), leaky_relu=math.sqrt(2 / (1 + slope**2)), selu=0.75)
    one_of("calculate_gain", "nonlinearity", nonlinearity, *gains)
    return gains[nonlinearity]


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill a tensor of any shape with `val`.

    >>> nn.init.constant_(nn.Linear(1, 2).bias, 3).tolist()
    [3.0, 3.0]
    """
    return _fill(tensor, np.full(tensor.shape, val, tensor.dtype))


def zeros_(tensor: Tensor) -> Tensor:
    """Fill a tensor of any shape with 0.

    >>> nn.init.zeros_(nn.Linear(1, 2).bias).tolist()
    [0.0, 0.0]
    """
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill a tensor of any shape with 1.

    >>> nn.init.ones_(nn.Linear(1, 2).bias).tolist()
    [1.0, 1.0]
    """
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """Fill an (M, N) tensor with the identity matrix.

    >>> nn.init.eye_(nn.Linear(2, 1).weight).tolist()
    [[1.0, 0.0]]
    """
    if tensor.ndim != 2:
        raise ValueError(f"eye_: needs a matrix, not shape {tensor.shape}")
    return _fill(tensor, np.eye(tensor.shape[0], tensor.shape[1]))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Fill a tensor of any shape uniformly between `a` and `b`.

    >>> weight = nn.init.uniform_(nn.Linear(2, 3).weight, -0.1, 0.1)
    """

    def draw() -> np.ndarray:
        values = np.random.uniform(a, b, tensor.shape).astype(tensor.dtype)
        values[values == np.asarray(b).astype(tensor.dtype)] = a  # rounding may have reached the open end
        return values

    return _draw(tensor, draw)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Fill a tensor of any shape from a normal distribution.

    >>> weight = nn.init.normal_(nn.Linear(2, 3).weight, std=0.02)
    """
    return _draw(tensor, lambda: np.random.normal(mean, std, tensor.shape))


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """Fill a tensor of any shape from the part of a normal distribution between `a` and `b`.

    >>> weight = nn.init.trunc_normal_(nn.Linear(2, 3).weight, std=0.02)
    """
    from statistics import NormalDist

    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_: needs a < b and std > 0, not a={a}, b={b}, std={std}")
    normal = NormalDist(mean, std)

    def draw() -> np.ndarray:
        values = np.random.normal(mean, std, tensor.size)
        outside = (values < a) | (values > b)
        shares = np.random.uniform(normal.cdf(a), normal.cdf(b), outside.sum()).clip(1e-300, 1 - 1e-16)
        values[outside] = [normal.inv_cdf(share) for share in shares.tolist()]
        return values.clip(a, b).reshape(tensor.shape)

    return _draw(tensor, draw)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Fill an (out, in, ...) weight uniformly, with variance 2 gain² / (fan in + fan out).

    >>> weight = nn.init.xavier_uniform_(nn.Linear(2, 3).weight)
    """
    bound = gain * math.sqrt(6 / sum(_fans("xavier_uniform_", tensor)))
    return uniform_(tensor, -bound, bound)


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Fill an (out, in, ...) weight normally, with variance 2 gain² / (fan in + fan out).

    >>> weight = nn.init.xavier_normal_(nn.Linear(2, 3).weight)
    """
    return normal_(tensor, 0, gain * math.sqrt(2 / sum(_fans("xavier_normal_", tensor))))


def _kaiming_std(name: str, tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    one_of(name, "mode", mode, "fan_in", "fan_out")
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(name, tensor)[mode == "fan_out"])


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Fill an (out, in, ...) weight uniformly, with variance gain² / fan.

    >>> weight = nn.init.kaiming_uniform_(nn.Linear(2, 3).weight, nonlinearity="relu")
    """
    bound = math.sqrt(3) * _kaiming_std("kaiming_uniform_", tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Fill an (out, in, ...) weight normally, with variance gain² / fan.

    >>> weight = nn.init.kaiming_normal_(nn.Conv2d(2, 3, 3).weight, mode="fan_out")
    """
    return normal_(tensor, 0, _kaiming_std("kaiming_normal_", tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Fill an (out, ...) weight so that its rows, or its columns if they are fewer, are orthonormal.

    >>> weight = nn.init.orthogonal_(nn.Linear(2, 3).weight)
    """
    rows, columns = tensor.shape[0] if tensor.ndim else 0, _fans("orthogonal_", tensor)[0]

    def draw() -> np.ndarray:
        q, r = np.linalg.qr(np.random.normal(size=(max(rows, columns), min(rows, columns))))
        q = q * np.sign(np.diag(r))  # makes every orthogonal matrix equally likely
        return gain * np.ascontiguousarray(q if rows >= columns else q.T).reshape(tensor.shape)

    return _draw(tensor, draw)
