"""Loops and branches. `run_scan`, `run_while` and `run_cond` say what they mean, in plain Python.

Under `jit` they go to `traced.py` instead. The public functions only take nested values apart and check them.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from froog.core import dtypes
from froog.core.tensor import Tensor
from froog.functions.manipulation import stack, unstack
from froog.support import nesting
from froog.transforms.batching import Batched
from froog.transforms.control import traced
from froog.transforms.control.values import Carry, Nest, as_tensor, device_of, truth
from froog.transforms.modes import snapshot
from froog.transforms.tracing import is_tracing

Function = Callable[..., Any]
Tensors = list[Tensor]


def scan(
    f: Function, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each `x` along the first axis of `xs`, from `carry = init`.

    Returns the last carry and all `y`, stacked. Each may be a tensor, None, or a list, tuple or dict of
    those; the carry keeps its shapes and dtypes. Without `xs`, `length` is the number of rounds. With
    `reverse` the rounds run from the last `x` to the first, and each `y` stays at the place of its `x`.

    >>> total, running = froog.scan(lambda total, x: (total + x, total + x), 0.0, froog.Tensor([1, 2, 3]))
    >>> total.item(), running.tolist()
    (6.0, [1.0, 3.0, 6.0])
    """
    device = device_of(init, xs)
    carry, inputs = Carry("scan", init, device), Nest("scan: xs", xs, device)
    rounds = _length(inputs, length)

    def loop(first: Tensors) -> tuple[Any, Any]:
        outputs: list[Nest] = []  # the first round's `y`, which the others must be like
        inputs.move(carry.device)

        def step(state: Tensors, row: Tensors) -> tuple[Tensors, Tensors]:
            result = f(carry.filled(state), inputs.filled(row))
            if not (isinstance(result, (tuple, list)) and len(result) == 2):
                raise TypeError("scan: the function must return a pair (carry, y), or (carry, None)")
            if not outputs:
                outputs.append(Nest("scan: y", result[1], carry.device))
            return carry.matching(result[0]), outputs[0].matching(result[1])

        last, stacks = run_scan("scan", step, first, inputs.tensors, rounds, reverse)
        return carry.result(last), outputs[0].result(stacks)

    return carry.through(loop)


def fori_loop(lower: Any, upper: Any, body: Function, init: Any) -> Any:
    """Run `carry = body(i, carry)` for `i` from `lower` up to but without `upper`, from `carry = init`.

    `i` is an integer tensor of shape (). With Python's integers as bounds this is a `scan`, and with
    tensors a `while_loop`.

    >>> froog.fori_loop(1, 5, lambda i, product: product * i, 1.0).item()
    24.0
    """
    device = device_of(lower, upper, init)
    first, last = _bound("lower", lower, device), _bound("upper", upper, device)
    carry = Carry("fori_loop", init, device)

    def step(state: Tensors) -> Tensors:
        i, *rest = state
        return [i + 1, *carry.matching(body(i._alias(), carry.filled(rest)))]

    def loop(rest: Tensors) -> Tensors:
        state, end = [first.to(carry.device), *rest], last.to(carry.device)
        if isinstance(lower, Tensor) or isinstance(upper, Tensor):
            return run_while("fori_loop", lambda state: state[0] < end, step, state)
        if lower >= upper:
            return state
        return run_scan("fori_loop", lambda state, _: (step(state), []), state, [], int(upper - lower))[0]

    return carry.result(carry.through(loop)[1:])


def while_loop(cond: Function, body: Function, init: Any) -> Any:
    """Run `carry = body(carry)` for as long as `cond(carry)` holds, from `carry = init`.

    The carry keeps its shapes and dtypes.

    >>> froog.while_loop(lambda x: x < 100, lambda x: x * 3, froog.Tensor(1)).item()
    243.0
    """
    carry = Carry("while_loop", init, device_of(init))

    def holds(state: Tensors) -> Tensor:
        return truth("while_loop: the condition", cond(carry.filled(state)), carry.device)

    def step(state: Tensors) -> Tensors:
        return carry.matching(body(carry.filled(state)))

    return carry.result(carry.through(lambda first: run_while("while_loop", holds, step, first)))


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred` holds, and else `false_fun(*operands)`. The other one does not run.

    `pred` is one truth value. Both functions give the same nesting, shapes and dtypes.

    >>> x = froog.Tensor([1, -2])
    >>> froog.cond(x.sum() > 0, lambda x: x, lambda x: -x, x).tolist()
    [-1.0, 2.0]
    """
    if not (callable(true_fun) and callable(false_fun)):
        raise TypeError("cond: the branches must be functions; to choose between tensors, use froog.where")
    device = device_of(pred, operands)
    results: list[Nest] = []  # of the first branch that ran, which the other must be like

    def branch(function: Function) -> Tensors:
        result = function(
            *nesting.map_leaves(lambda x: snapshot(x) if isinstance(x, Tensor) else x, operands)
        )
        if not results:
            results.append(Nest("cond: the result", result, device))
        return results[0].matching(result)

    if isinstance(pred, (int, float, np.generic)):  # known even while tracing
        chosen = branch(true_fun if pred else false_fun)
    else:
        pred = truth("cond: the condition", pred, device)
        chosen = run_cond(pred, lambda: branch(true_fun), lambda: branch(false_fun))
    return results[0].result(chosen)


def run_scan(
    name: str, step: Function, state: Tensors, xs: Tensors, length: int, reverse: bool = False
) -> tuple[Tensors, Tensors]:
    if not length:  # only the body can tell the shapes of the empty stacks
        _, ys = step(state, [x._filled(0, x.shape[1:]) for x in xs])
        return state, [y._filled(0, (0, *y.shape)) for y in ys]
    if is_tracing():
        return traced.scan(name, step, state, xs, length, reverse)
    order, columns, rounds = slice(None, None, -1 if reverse else 1), [unstack(x) for x in xs], []
    for i in range(length)[order]:
        state, ys = step(state, [column[i] for column in columns])
        rounds.append(ys)
    return state, [stack(column) for column in zip(*rounds[order])]


def run_while(name: str, holds: Function, step: Function, state: Tensors) -> Tensors:
    if is_tracing():
        return traced.while_loop(name, holds, step, state)
    while _for_any_example(going := holds(state)):
        state = run_cond(going, functools.partial(step, state), functools.partial(_held, state))
    return state


def run_cond(pred: Tensor, true_fun: Function, false_fun: Function) -> Tensors:
    if is_tracing() or type(pred._buffer) is Batched:  # under `vmap`, examples may go different ways
        return traced.cond(pred, true_fun, false_fun)
    return true_fun() if pred else false_fun()


def _for_any_example(pred: Tensor) -> bool:
    while type(pred._buffer) is Batched:
        pred = pred._buffer.outer
    return bool(np.any(np.asarray(pred._buffer)))


def _held(state: Tensors) -> Tensors:
    return [snapshot(x) for x in state]


def _length(xs: Nest, length: Any) -> int:
    for path, x in zip(xs.paths, xs.tensors):
        if not x.ndim:
            raise ValueError(f"scan: xs{path} has no axis to run along; let the function find it by its name")
    if not (length is None or isinstance(length, int) or hasattr(length, "__index__")):
        raise TypeError(f"scan: length must be an integer, not {type(length).__name__}")
    lengths = {x.shape[0] for x in xs.tensors} | ({operator.index(length)} if length is not None else set())
    if not lengths:
        raise ValueError("scan: without xs, give the number of rounds as length")
    if len(lengths) > 1:
        raise ValueError(f"scan: length and the first axes of xs must agree, but are {sorted(lengths)}")
    if min(lengths) < 0:
        raise ValueError(f"scan: length must not be negative, but is {length}")
    return lengths.pop()


def _bound(name: str, value: Any, device: str) -> Tensor:
    bound = as_tensor(f"fori_loop: {name}", value, device)
    if bound.dtype.kind not in "iu" or bound.size != 1:
        raise TypeError(f"fori_loop: {name} must be one integer, not {bound.dtype} of shape {bound.shape}")
    return bound.reshape(()).astype(dtypes.int64).to(device)
