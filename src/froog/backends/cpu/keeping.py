"""A row that is walked several times, as for a softmax, keeps its costly values for the later walks."""

from __future__ import annotations

from collections.abc import Iterable

from froog.compiler.plan import Expr, Kernel, digits_in
from froog.core.dtypes import is_float

_SLOW = {"divide", "sqrt", "pow", "exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid", "sin", "cos"}
_LONG_FORMULA = 24  # operations, as in drawing a random number
_LONGEST_ROW = 65536  # cells that stay in the cache


def kept_between_walks(kernel: Kernel) -> dict[Expr, int]:
    """The values to keep, in order, each with the number of the walk that computes it."""
    if kernel.kind != "reduce" or kernel.stages == 1 or kernel.row_length > _LONGEST_ROW:
        return {}
    expressions = kernel.expressions()
    varying: set[Expr] = set()  # along a row
    for x in expressions:
        moves = x.index is not None and any(atom.stride < kernel.row_length for atom in digits_in(x.index))
        if x.op != "reduce" and (moves or not varying.isdisjoint(x.needs)):
            varying.add(x)
    kept: dict[Expr, int] = {}
    first_walk: dict[Expr, int] = {}

    def formula(roots: Iterable[Expr]) -> set[Expr]:
        """What is computed at each cell for `roots`, down to the values that are kept."""
        found, stack = set(), list(roots)
        while stack:
            if (x := stack.pop()) in varying and x not in found and x not in kept:
                found.add(x)
                stack.extend(x.needs)
        return found

    for walk in range(1, kernel.stages + 1):
        roots = [x.args[0] for x in expressions if x.op == "reduce" and x.stage == walk]
        roots += [x.value for x in kernel.stores if not x.per_row and x.value.stage == walk - 1]
        for x in reversed(expressions):  # a whole formula before its parts
            if x in first_walk and is_float(x.dtype) and x in formula(roots):
                steps = formula([x])
                if len(steps) >= _LONG_FORMULA or any(step.op in _SLOW for step in steps):
                    kept[x] = first_walk[x]
        first_walk = dict.fromkeys(formula(roots), walk) | first_walk
    return {x: kept[x] for x in expressions if x in kept}
