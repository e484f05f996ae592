"""The shape and type of each primitive's result, or the reason why its inputs do not fit."""

from typing import Any

import numpy as np

from froog.core import dtypes
from froog.core.dtypes import DType

Shape = tuple[int, ...]
# What a tensor holds: a NumPy array, memory on a device, or a stand-in of `jit` or `vmap`.
# Each has `shape`, `dtype` and `device`, and `np.asarray` reads it. No primitive writes to one.
Buffer = Any
Spec = tuple[Shape, DType]


def common(name: str, *shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise ValueError(
            f"{name}: shapes {listed} do not broadcast; from the right, sizes must be equal or 1"
        ) from None


def elementwise(name: str, *inputs: Buffer, dtype: DType | None = None, **_: Any) -> Spec:
    return common(name, *(x.shape for x in inputs)), inputs[-1].dtype if dtype is None else dtype


def comparison(name: str, a: Buffer, b: Buffer) -> Spec:
    return common(name, a.shape, b.shape), dtypes.boolean


def part(name: str, x: Buffer) -> Spec:
    return x.shape, dtypes.real_of(x.dtype)


def from_parts(name: str, real: Buffer, imag: Buffer) -> Spec:
    return common(name, real.shape, imag.shape), dtypes.complex_of(real.dtype)


def given(name: str, x: Buffer, *_: Buffer, shape: Shape | None = None, **params: Any) -> Spec:
    """The shape is a parameter, or else that of the first input."""
    return x.shape if shape is None else shape, x.dtype


def reduce(name: str, x: Buffer, axes: Shape) -> Spec:
    if name != "sum" and any(x.shape[axis] == 0 for axis in axes):
        raise ValueError(f"{name}: shape {x.shape} is empty along axes {axes}, so there is no {name}")
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), x.dtype


def permute(name: str, x: Buffer, axes: Shape) -> Spec:
    return tuple(x.shape[axis] for axis in axes), x.dtype


def concat(name: str, *inputs: Buffer, axis: int) -> Spec:
    before, after = inputs[0].shape[:axis], inputs[0].shape[axis + 1 :]
    for x in inputs:
        if x.shape[:axis] != before or x.shape[axis + 1 :] != after or len(x.shape) <= axis:
            raise ValueError(f"concat: shapes {inputs[0].shape} and {x.shape} may differ on axis {axis} only")
    return (*before, sum(x.shape[axis] for x in inputs), *after), inputs[0].dtype


def window_counts(name: str, extent: Shape, size: Shape, stride: Shape) -> Shape:
    if any(window > room for window, room in zip(size, extent)):
        raise ValueError(f"{name}: a window of {size} does not fit an input of {extent}; pad the input")
    return tuple((room - window) // step + 1 for room, window, step in zip(extent, size, stride))


def windows(name: str, x: Buffer, size: Shape, stride: Shape) -> Spec:
    lead = len(x.shape) - len(size)
    return (*x.shape[:lead], *window_counts(name, x.shape[lead:], size, stride), *size), x.dtype


def gather(name: str, x: Buffer, index: Buffer, axis: int) -> Spec:
    return index.shape, x.dtype


def positions(name: str, x: Buffer, axis: int) -> Spec:
    return x.shape, dtypes.int64


def matmul(name: str, a: Buffer, b: Buffer) -> Spec:
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(
            f"matmul: shapes {a.shape} and {b.shape} do not line up: {a.shape[-1]} columns "
            f"against {b.shape[-2]} rows"
        )
    return (*a.shape[:-1], b.shape[-1]), a.dtype


def conv(
    name: str, x: Buffer, w: Buffer, stride: Shape, padding: tuple[Shape, ...], dilation: Shape, groups: int
) -> Spec:
    if x.shape[1] != w.shape[1] * groups or w.shape[0] % groups:
        raise ValueError(
            f"conv2d: input {x.shape} does not fit weight {w.shape} with groups={groups}; the weight must be "
            f"(out, in / groups, height, width), with `out` a multiple of groups"
        )
    extent = tuple(size + sum(pads) for size, pads in zip(x.shape[2:], padding))
    span = tuple((size - 1) * gap + 1 for size, gap in zip(w.shape[2:], dilation))
    return (x.shape[0], w.shape[0], *window_counts("conv2d", extent, span, stride)), x.dtype


def host(name: str, *inputs: Buffer, function: Any, results: tuple[Spec, ...]) -> list[Spec]:
    return list(results)
