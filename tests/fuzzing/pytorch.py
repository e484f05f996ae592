"""The operations of a random program once more, in PyTorch."""

from types import SimpleNamespace

import numpy as np
import torch
from torch.nn import functional as F


def _positions(starts, steps, counts):
    lines = [start + step * torch.arange(count) for start, step, count in zip(starts, steps, counts)]
    return torch.meshgrid(*lines, indexing="ij")


def _pad(x, starts, steps, shape, value):
    return torch.full(shape, value, dtype=x.dtype).index_put(_positions(starts, steps, x.shape), x)


def _windows(x, size, stride):
    for axis, (length, step) in enumerate(zip(size, stride), x.ndim - len(size)):
        x = x.unfold(axis, length, step)
    return x


def _overlap_add(x, stride, shape):
    total = torch.zeros(shape, dtype=x.dtype).flatten()
    cells = _windows(torch.arange(len(total)).reshape(shape), x.shape[-len(stride) :], stride)
    return total.index_add(0, cells.flatten(), x.flatten()).reshape(shape)


def _conv(x, w, stride, padding, dilation, groups):
    return F.conv2d(F.pad(x, (*padding[1], *padding[0])), w, None, stride, 0, dilation, groups)


def _backward(x, weights, accumulate):
    if x.requires_grad:
        (x * weights).sum().backward()


_SAME_NAME = """negative relu absolute floor sqrt exp expm1 log log1p sin cos tanh sigmoid erf
    add subtract multiply divide maximum minimum remainder atan2 bitwise_and bitwise_or bitwise_xor
    less less_equal where matmul"""
_PRIMITIVES = SimpleNamespace(
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    equal=torch.eq,
    power=torch.pow,
    floor_divide=lambda a, b: torch.div(a, b, rounding_mode="floor"),
    cast=lambda x, dtype: x.to(dtype),
    iota=lambda x, shape: torch.arange(shape[0], dtype=x.dtype),
    sum=lambda x, axes: x.sum(axes, keepdim=True),
    max=lambda x, axes: x.amax(axes, keepdim=True),
    min=lambda x, axes: x.amin(axes, keepdim=True),
    cumsum=lambda x, axis: x.cumsum(axis),
    argsort=lambda x, axis: x.argsort(dim=axis, stable=True),
    reshape=lambda x, shape: x.reshape(shape),
    permute=lambda x, axes: x.permute(axes),
    swap=lambda x: x.mT,
    broadcast=lambda x, shape: x.expand(shape),
    slice=lambda x, starts, steps, shape: x[_positions(starts, steps, shape)],
    slice_axis=lambda x, axis, start, count, step: x.index_select(axis, start + step * torch.arange(count)),
    pad=_pad,
    concat=lambda *parts, axis: torch.cat(parts, axis),
    windows=_windows,
    overlap_add=_overlap_add,
    gather=lambda x, index, axis: x.gather(axis, index),
    scatter=lambda x, index, updates, axis, add: x.scatter_add(axis, index, updates),
    conv=_conv,
    barrier=lambda x: x,
    stop_gradient=torch.detach,
)
_OPERATIONS = {
    "P": _PRIMITIVES,
    "dtype": lambda name: getattr(torch, name),
    "number": lambda value, dtype, beside: torch.tensor(value, dtype=getattr(torch, dtype)),
    "tamed": lambda x: torch.where(x.abs() < 100, x.abs(), 7),
    "index": lambda x, size: x % size,
    "through_python": torch.detach,
    "backward": _backward,
}


def first_call(program):
    """What `checks.results` gives for the first call of a plain program."""
    tensors = {name: torch.from_numpy(np.array(given.array(0))) for name, given in program.inputs.items()}
    state = {
        name: tensors[name].requires_grad_(tensors[name].is_floating_point()) for name in program.names(True)
    }
    outputs = program.function({**_OPERATIONS, **state})(*(tensors[name] for name in program.names(False)))
    found = {f"call 0, result {name}": x for name, x in zip(program.outputs, outputs)}
    found |= {f"call 0, {name}.grad": x.grad for name, x in state.items() if x.grad is not None}
    return {name: x.detach().numpy() for name, x in found.items()}
