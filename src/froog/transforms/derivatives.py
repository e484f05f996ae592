"""Gradients as functions, and `vmap`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from froog.core import autograd, dtypes
from froog.core import primitives as P
from froog.core.autograd import Node
from froog.core.dispatch import context, using
from froog.core.tensor import Tensor, constant, wrap
from froog.functions import numpy_calls
from froog.support import nesting
from froog.transforms import modes, recompute
from froog.transforms.batching import Batching, Level

Function = Callable[..., Any]


def grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The gradient of `function`, which returns one number, with respect to the arguments at `argnums`.

    Each gradient has the shape and nesting of its argument. With `has_aux`, `function` returns
    `(value, extra)` and the new function `(gradient, extra)`.

    >>> froog.grad(lambda x: (x**3).sum())(froog.Tensor([1, 2])).tolist()
    [3.0, 12.0]
    """
    both = _value_and_grad("grad", function, argnums, has_aux)

    @_like(function)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def value_and_grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the new function returns `(value, gradient)`, or `((value, extra), gradient)`.

    >>> value, gradient = froog.value_and_grad(lambda x: x * x)(3.0)
    >>> value.item(), gradient.item()
    (9.0, 6.0)
    """
    return _value_and_grad("value_and_grad", function, argnums, has_aux)


def _value_and_grad(name: str, function: Function, argnums: int | Sequence[int], has_aux: bool) -> Function:
    @_like(function)
    def both(*args: Any, **kwargs: Any) -> Any:
        call = _Call(name, *_of_arguments(name, function, argnums, args, kwargs), has_aux)
        if call.structure is not None or call.results[0].size != 1:
            got = f"shape {call.results[0].shape}" if call.structure is None else "several values"
            raise TypeError(
                f"{name}: the function must return one number, not {got}; reduce with sum() or mean(), or "
                f"return (value, extra) with has_aux=True"
            )
        if not dtypes.is_float(dtype := call.results[0].dtype) or dtypes.is_complex(dtype):
            raise TypeError(f"{name}: the function must return a float that is real, not {dtype}")
        gradients = nesting.unflatten(call.signature, call.pull([call.results[0]._filled(1)]))
        value = (call.value, call.aux) if has_aux else call.value
        return value, gradients[0] if isinstance(argnums, int) else gradients

    return both


def _of_arguments(
    name: str, function: Function, argnums: int | Sequence[int], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Function, list[Any]]:
    """`function` of the arguments at `argnums` alone, and those."""
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)
    positions = [number % len(args) for number in numbers if -len(args) <= number < len(args)]
    if len(set(positions)) != len(numbers):
        raise TypeError(
            f"{name}: argnums={argnums} must pick distinct ones of {len(args)} positional arguments"
        )

    def of_chosen(*chosen: Any) -> Any:
        replaced = dict(zip(positions, chosen))
        return function(*(replaced.get(i, argument) for i, argument in enumerate(args)), **kwargs)

    return of_chosen, [args[i] for i in positions]


def vjp(function: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(value, pullback)`, with `extra` as a third under `has_aux`, for `value = function(*primals)`.

    `pullback(cotangent)` takes the shape of the value, and returns a tuple with the shapes of the primals.

    >>> value, pullback = froog.vjp(lambda x: x * x, froog.Tensor([1, 2]))
    >>> pullback(froog.Tensor([1, 10]))[0].tolist()
    [2.0, 40.0]
    """
    call = _Call("vjp", function, primals, has_aux)

    def pullback(cotangent: Any) -> Any:
        seeds = _matching("vjp: the cotangent", cotangent, call.structure, call.results)
        return nesting.unflatten(call.signature, call.pull(seeds))

    return (call.value, pullback, call.aux) if has_aux else (call.value, pullback)


def jvp(
    function: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`function(*primals)`, its derivative along `tangents`, and under `has_aux` the extra result.

    The tangents have the shapes of the primals, and the derivative has the shape of the value.

    >>> value, slope = froog.jvp(lambda x: x * x, (froog.Tensor([1, 2]),), (froog.Tensor([1, 10]),))
    >>> slope.tolist()
    [2.0, 40.0]
    """
    if not (isinstance(primals, (tuple, list)) and isinstance(tangents, (tuple, list))):
        raise TypeError("jvp: primals and tangents are tuples with one entry an argument: jvp(f, (x,), (v,))")
    call = _Call("jvp", function, primals, has_aux)
    directions = _matching("jvp: the tangents", tangents, call.signature, call.inputs)
    slopes = nesting.unflatten(call.structure, call.push(directions))
    return (call.value, slopes, call.aux) if has_aux else (call.value, slopes)


def vmap(function: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """`function`, written for one example, applied to a batch of them at once.

    `in_axes` says which axis of each argument is the batch, or None where all examples share the argument;
    keyword arguments are mapped over their first. `out_axes` says where the batch goes in each result.

    >>> rows, shared = froog.Tensor([[1, 2], [3, 4]]), froog.Tensor([1, 10])
    >>> froog.vmap(lambda row, w: row @ w, in_axes=(0, None))(rows, shared).tolist()
    [21.0, 43.0]
    """

    @_like(function)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, signature = nesting.flatten((args, kwargs))
        axes = nesting.align("vmap: in_axes", (in_axes, 0), signature, spread=True)
        batches = {
            i: _move(_tensor("vmap", leaf, "; give it None in in_axes"), axis, 0)
            for i, (leaf, axis) in enumerate(zip(leaves, axes))
            if axis is not None and leaf is not None
        }
        sizes = sorted({batch.shape[0] for batch in batches.values()})
        if len(sizes) != 1:
            raise ValueError(f"vmap: the mapped axes must have one size, but have {sizes}; check in_axes")
        mode = Batching(Level(sizes[0]))
        try:
            leaves = [mode.inner(batches[i]) if i in batches else leaf for i, leaf in enumerate(leaves)]
            with using(mode=mode):
                leaves, structure = _run(function, *nesting.unflatten(signature, leaves))
        finally:
            leaked = mode.undo_leaks()
        if leaked:
            raise RuntimeError(
                "vmap: the function stores one example's value in a tensor that all share. Return the value "
                "instead; for batch norm, call eval() or use GroupNorm"
            )
        axes = nesting.align("vmap: out_axes", out_axes, structure, spread=True)
        return nesting.unflatten(structure, [_stacked(mode, leaf, axis) for leaf, axis in zip(leaves, axes)])

    return mapped


def _run(function: Function, args: Any, kwargs: Any) -> tuple[list[Any], nesting.Structure]:
    leaves, structure = nesting.flatten(function(*args, **kwargs))
    return [modes.snapshot(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves], structure


def _stacked(mode: Batching, result: Any, axis: int | None) -> Any:
    if axis is None and isinstance(result, Tensor) and mode.owns(result):
        raise ValueError("vmap: out_axes is None for a result that differs between examples; give an axis")
    if axis is None or result is None:
        return result
    return _move(mode.operand(_tensor("vmap", result, "; give it None in out_axes")).full(), 0, axis)._alias()


def _move(x: Tensor, source: int, destination: int) -> Tensor:
    for axis in (source, destination):
        if not (isinstance(axis, (int, np.integer)) and -x.ndim <= axis < x.ndim):
            raise ValueError(
                f"vmap: a tensor of shape {x.shape} has no axis {axis}; check in_axes and out_axes"
            )
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return x if order == sorted(order) else P.permute(x, axes=tuple(order))


def checkpoint(function: Function) -> Function:
    """`function`, but its intermediate values are computed again for the gradient instead of being kept.

    Shapes, values and gradients stay the same, also for the parameters that it uses and under dropout.

    >>> x = froog.Tensor([1, 2])
    >>> froog.checkpoint(lambda x: (x * x) * x)(x).sum().backward()
    >>> x.grad.tolist()
    [3.0, 12.0]
    """
    return _like(function)(lambda *args, **kwargs: recompute.call(function, args, kwargs))


def functional_call(module: Any, parameters: Mapping[str, Tensor], /, *args: Any, **kwargs: Any) -> Any:
    """`module(*args, **kwargs)`, with the named parameters replaced by tensors of the same shapes.

    >>> layer, x = nn.Linear(2, 1), froog.Tensor([[3, 4]])
    >>> loss = lambda parameters: froog.transforms.functional_call(layer, parameters, x).sum()
    >>> froog.grad(loss)(dict(layer.named_parameters()))["weight"].tolist()
    [[3.0, 4.0]]
    """
    own, pairs = dict(module.named_parameters()), []
    if unknown := [name for name in parameters if name not in own]:
        raise KeyError(f"functional_call: the module has no parameters {unknown}; see named_parameters()")
    for name, value in parameters.items():
        (value,) = _matching(f"functional_call: {name!r}", value, None, [own[name]])
        pairs.append((own[name], modes.snapshot(value)))
    leaves, structure = modes.Substituting(pairs).call(lambda: _run(module, args, kwargs))
    return nesting.unflatten(structure, leaves)


class _Call:
    """One run of a function on fresh variables, kept so that gradients can be pulled back through it."""

    def __init__(self, name: str, function: Function, primals: Sequence[Any], has_aux: bool) -> None:
        leaves, self.signature = nesting.flatten(tuple(primals))
        advice = "; for a Module's parameters, use froog.transforms.functional_call"
        self.inputs = [_variable(_tensor(name, leaf, advice)) for leaf in leaves]
        for x in self.inputs:
            if not dtypes.is_float(x.dtype):
                raise TypeError(f"{name}: only floats have gradients, not {x.dtype}; use astype")
        with using(mode=modes.Layer(), recording=True):
            value, aux = function(*nesting.unflatten(self.signature, map(modes.snapshot, self.inputs))), None
        if has_aux:
            if not (isinstance(value, (tuple, list)) and len(value) == 2):
                raise TypeError(f"{name}: with has_aux=True the function must return a pair (value, extra)")
            value, aux = value
        leaves, self.structure = nesting.flatten(value)
        advice = "; return other things as the extra of has_aux=True"
        self.results = [modes.snapshot(_tensor(name, leaf, advice)) for leaf in leaves]
        self.value = nesting.unflatten(self.structure, [result._alias() for result in self.results])
        self.aux = nesting.map_leaves(lambda x: x._alias() if isinstance(x, Tensor) else x, aux)

    def pull(self, seeds: Sequence[Tensor]) -> list[Tensor]:
        return _gradients(self.results, seeds, self.inputs)

    def push(self, directions: Sequence[Tensor]) -> list[Tensor]:
        """The pullback is linear in its cotangent, so its own pullback, taken anywhere, pushes forward."""
        with using(recording=True):
            cotangents = [_variable(result._filled(0)) for result in self.results]
            pulled = self.pull(cotangents)
        return _gradients(pulled, directions, cotangents)


def _variable(x: Tensor) -> Tensor:
    """`x` under a node of its own, which keeps this derivative apart from every other use of `x`."""
    parents = [x._node] if context.recording and x._node else []
    return wrap(x._read(), Node(parents, lambda g: g, x.shape) if dtypes.is_float(x.dtype) else None)


def _gradients(
    results: Sequence[Tensor], seeds: Sequence[Tensor], variables: Sequence[Tensor]
) -> list[Tensor]:
    found: dict[Node | None, Tensor | None] = {x._node: None for x in variables}
    starts = [(result._node, seed) for result, seed in zip(results, seeds) if result._node]
    numpy_calls.check([node for node, _ in starts], min((node.time for node in found if node), default=0))
    with using(autocast=None):
        for node, gradient in autograd.gradients(starts, [node for node in found if node]):
            if node in found:
                found[node] = gradient
    return [x._filled(0) if (g := found[x._node]) is None else g._alias() for x in variables]


def _tensor(name: str, value: Any, advice: str = "") -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, (np.ndarray, np.generic, int)):
        return numpy_calls.notice(value, constant(value, dtypes.as_dtype(np.asarray(value).dtype), "cpu"))
    if isinstance(value, complex):
        return constant(value, dtypes.complex64, "cpu")
    if isinstance(value, float) or hasattr(value, "_as_tensor"):
        return numpy_calls.notice(value, constant(value, dtypes.float32, "cpu"))
    raise TypeError(f"{name}: expected a tensor, an array or a number, not {type(value).__name__}{advice}")


def _matching(name: str, given: Any, structure: nesting.Structure, models: Sequence[Tensor]) -> list[Tensor]:
    """The leaves of `given`, as tensors like `models`."""
    tensors = []
    for leaf, model in zip(nesting.align(name, given, structure), models):
        tensor = model._scalar(leaf) if isinstance(leaf, (float, np.ndarray)) else _tensor(name, leaf)
        if tensor.shape != model.shape and not tensor.size == model.size == 1:
            raise ValueError(f"{name} must have shape {model.shape}, not {tensor.shape}")
        tensor = tensor if tensor.shape == model.shape else P.reshape(tensor, shape=model.shape)
        tensors.append(tensor.astype(model.dtype).to(model.device))
    return tensors


def _like(function: Function) -> Callable[[Function], Function]:
    if not callable(function):
        raise TypeError(f"expected a function to transform, not {type(function).__name__}; write grad(f)(x)")
    return functools.wraps(function, updated=())  # a Module's attributes are not to be copied
