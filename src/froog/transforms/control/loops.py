"""What loops and branches mean, in plain Python."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from froog.core import dtypes
from froog.core.tensor import Tensor
from froog.functions.manipulation import stack, unstack
from froog.support import nesting
from froog.transforms.control.values import Carry, Nest, as_tensor, device_of, truth

Function = Callable[..., Any]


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
    carry, inputs = Carry("scan", init, xs), Nest("scan: xs", xs, device_of(init, xs))
    length = _length(inputs, length)
    outputs: list[Nest] = []  # the first round's `y`, which the others must be like

    def step(state: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        result = f(carry.filled(state), inputs.filled(row))
        if not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise TypeError("scan: the function must return a pair (carry, y); without a y, (carry, None)")
        if not outputs:
            outputs.append(Nest("scan: y", result[1], carry.device))
        return carry.matching(result[0]), outputs[0].matching(result[1])

    if not length:
        _, ys = step(carry.tensors, [x._filled(0, x.shape[1:]) for x in inputs.tensors])
        return carry.filled(carry.tensors), outputs[0].filled([y._filled(0, (0, *y.shape)) for y in ys])
    state, ys, columns = carry.tensors, [], [unstack(x) for x in inputs.tensors]
    order = slice(None, None, -1 if reverse else 1)
    for i in range(length)[order]:
        state, y = step(state, [column[i] for column in columns])
        ys.append(y)
    return carry.filled(state), outputs[0].filled([stack(column) for column in zip(*ys[order])])


def fori_loop(lower: Any, upper: Any, body: Function, init: Any) -> Any:
    """Run `carry = body(i, carry)` for `i` from `lower` up to but without `upper`, from `carry = init`.

    `i` is an integer tensor of shape (). With Python's integers as bounds this is a `scan`, and with
    tensors a `while_loop`.

    >>> froog.fori_loop(1, 5, lambda i, product: product * i, 1.0).item()
    24.0
    """
    device = device_of(lower, upper, init)
    first, last = _bound("lower", lower, device), _bound("upper", upper, device)
    carry = Carry("fori_loop", init, (lower, upper))

    def step(state: list[Any]) -> list[Any]:
        i, *rest = state
        return [i + 1, *carry.matching(body(i._alias(), carry.filled(rest)))]

    if isinstance(lower, Tensor) or isinstance(upper, Tensor):
        state = while_loop(lambda state: state[0] < last, step, [first, *carry.leaves])
    else:
        count = max(int(upper) - int(lower), 0)
        state, _ = scan(lambda state, _: (step(state), None), [first, *carry.leaves], length=count)
    return carry.filled(state[1:])


def while_loop(cond: Function, body: Function, init: Any) -> Any:
    """Run `carry = body(carry)` for as long as `cond(carry)` holds, from `carry = init`.

    The carry keeps its shapes and dtypes.

    >>> froog.while_loop(lambda x: x < 100, lambda x: x * 3, froog.Tensor(1)).item()
    243.0
    """
    carry = Carry("while_loop", init)

    def holds(state: list[Tensor]) -> Tensor:
        return truth("while_loop: the condition", cond(carry.filled(state)), carry.device)

    def step(state: list[Tensor]) -> list[Tensor]:
        return carry.matching(body(carry.filled(state)))

    state = carry.tensors
    while holds(state):
        state = step(state)
    return carry.filled(state)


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

    def branch(function: Function) -> Nest:
        given = nesting.map_leaves(lambda x: x._alias() if isinstance(x, Tensor) else x, operands)
        return Nest("cond: the result", function(*given), device)

    result = branch(true_fun if truth("cond: the condition", pred, device) else false_fun)
    return result.filled(result.tensors)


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
