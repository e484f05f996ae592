"""If, Loop and Scan. While tracing they become froog's `cond`, `while_loop` and `scan`.

ONNX allows more than those do: shapes may differ between branches and between iterations. So where values
can be read, Python does the branching and looping.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import froog
from froog.core.dispatch import Mode, TraceError, context
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.onnx.operators.table import operator
from froog.onnx.values import Value, as_array, as_tensor

Body = Callable[..., list[Value]]
_TRUE = np.array(True)


def _is_traced() -> bool:
    return type(context.mode) is not Mode


def _tensors(values: Sequence[Value], device: str) -> tuple[Tensor, ...]:
    return tuple(as_tensor(value, device) for value in values)


def _is_always_true(value: Value) -> bool:
    return isinstance(value, np.ndarray) and bool(value)


@operator("If", folds=False)
def branch(condition: Value, *, then_branch: Body, else_branch: Body, device: str) -> tuple[Value, ...]:
    if isinstance(condition, Tensor) and _is_traced():
        branches = [lambda body=body: _tensors(body(), device) for body in (then_branch, else_branch)]
        return froog.cond(condition.reshape(()), *branches)
    return tuple(then_branch() if as_array(condition) else else_branch())


@operator("Loop", folds=False)
def loop(
    count: Value = None, going: Value = None, *state: Value, body: Body, outputs: int, device: str
) -> tuple[Value, ...]:
    heeded, going = going is not None, _TRUE if going is None else going

    def step(number: Value, going: Value, *old: Value) -> list[Value]:
        """Whether to go on, the new state, and the values to collect."""
        results = body(number, going, *old)
        return results if heeded else [_TRUE, *results[1:]]

    if _is_traced():
        # What these two cannot express is unrolled, which also shows any error that is the model's own.
        with contextlib.suppress(TraceError, TypeError, ValueError):
            if isinstance(count, np.ndarray) and _is_always_true(going):
                return _counted_loop(step, int(count.item()), _tensors(state, device), device)
        with contextlib.suppress(TraceError, TypeError, ValueError):
            if outputs == len(state):
                return _open_loop(step, count, going, _tensors(state, device), device)
    rows: list[list[Value]] = []
    while (count is None or len(rows) < as_array(count)) and as_array(going):
        going, *results = step(np.array(len(rows), np.int64), going, *state)
        state = tuple(results[: len(state)])
        rows.append(results[len(state) :])
    if not rows and outputs > len(state):  # only a step can tell the shapes of what would be collected
        results = step(np.array(0, np.int64), going, *state)[1 + len(state) :]
        return *state, *(x[None][:0] for x in _tensors(results, device))
    return *state, *(froog.stack(_tensors(column, device)) for column in zip(*rows))


def _counted_loop(step: Body, count: int, state: tuple[Tensor, ...], device: str) -> tuple[Tensor, ...]:
    def advance(old: tuple[Tensor, ...], _: None) -> tuple[Any, Any]:
        going, *results = step(old[0], _TRUE, *old[1:])
        if not _is_always_true(going):
            raise TraceError("the loop may stop early")
        return (old[0] + 1, *_tensors(results[: len(state)], device)), _tensors(results[len(state) :], device)

    last, collected = froog.scan(advance, (as_tensor(np.int64(0), device), *state), length=max(count, 0))
    return *last[1:], *collected


def _open_loop(step: Body, count: Value, going: Value, state: tuple[Tensor, ...], device: str) -> Any:
    def goes_on(now: tuple[Tensor, ...]) -> Tensor:
        return now[1] if count is None else now[1] & (now[0] < as_tensor(count, device).reshape(()))

    def advance(old: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        going, *new = _tensors(step(*old), device)
        return old[0] + 1, going.reshape(()), *new

    first = as_tensor(np.int64(0), device), as_tensor(going, device).reshape(()), *state
    return froog.while_loop(goes_on, advance, first)[2:]


@operator("Scan", 9, folds=False)
def scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Shape = (),
    scan_input_directions: Shape = (),
    scan_output_axes: Shape = (),
    scan_output_directions: Shape = (),
    device: str,
) -> tuple[Tensor, ...]:
    def advance(old: tuple[Tensor, ...], now: list[Tensor]) -> tuple[Any, Any]:
        results = _tensors(body(*old, *now), device)
        return results[: len(old)], results[len(old) :]

    def directed(xs: Sequence[Tensor], backward: Shape) -> list[Tensor]:
        return [froog.flip(x, 0) if backward and backward[i] else x for i, x in enumerate(xs)]

    state, xs = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    moved = [froog.moveaxis(x, axis, 0) for x, axis in zip(xs, scan_input_axes or [0] * len(xs))]
    state, ys = froog.scan(advance, state, directed(moved, scan_input_directions))
    ys = directed(ys, scan_output_directions)
    return *state, *(froog.moveaxis(y, 0, axis) for y, axis in zip(ys, scan_output_axes or [0] * len(ys)))


@operator("Scan", 8, folds=False)
def batched_scan(
    lengths: Value = None,
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    directions: Shape = (),
    device: str,
) -> tuple[Tensor, ...]:
    """In opset 8, every input has a batch axis in front."""
    if lengths is not None:
        raise NotImplementedError("froog does not support sequence_lens in opset 8")
    rows = [
        scan(
            *row, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions, device=device
        )
        for row in zip(*map(froog.unstack, inputs))
    ]
    return tuple(froog.stack(column) for column in zip(*rows))
