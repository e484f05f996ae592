"""A stable argsort of contiguous rows, with a thread for each cell and no barriers.

In a short run, a cell's place is the number of cells that come before it. Sorted runs are then merged in
pairs: each cell finds its place among the other run's by bisection.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from froog.backends.gpu.launch import Launch
from froog.backends.gpu.walker import GpuWalker
from froog.backends.gpu.writer import GpuWriter, ceil_div, scratch
from froog.compiler.heavy import Layout, Strided
from froog.compiler.plan import Call, Storage
from froog.core import dtypes
from froog.transforms.graph import Node

_RUN = 128


def layout(call: Node, operands: Sequence[Strided]) -> Layout:
    axis = call.params["axis"]
    order = (*(other for other in range(len(call.shape)) if other != axis), axis)
    return Layout([order], [order])


def launches(call: Call, walker: GpuWalker) -> list[Launch]:
    (x,), (result,) = call.inputs, call.outputs
    size, length = math.prod(x.shape), x.shape[call.params["axis"]]
    merges = (ceil_div(length, _RUN) - 1).bit_length()
    orders = [result.storage, scratch(size, dtypes.int64)]  # taking turns, so that the last is the result

    def write(run: int, source: Storage | None, destination: Storage) -> Launch:
        w = GpuWriter.of_call(call, walker.target, walker.generic)
        dialect, dtype = w.dialect, x.storage.dtype
        with w.threads(size) as number:
            cells, span = w.count(length), w.argument(run)
            at = w.let(f"{number} % {cells}")
            row, start = w.let(f"{number} - {at}"), w.let(f"{at} / {span} * {span}")
            keys = w.let(f"{row} + {w.size(x.offset)}")

            def cell_at(place: str) -> str:
                return w.let(dialect.to_index(w.get(source, f"{row} + {place}"))) if source else place

            mine = cell_at(at)
            key = w.number(w.get(x.storage, f"{keys} + {mine}"), dtype)

            def comes_first(place: str) -> str:
                other = w.number(w.get(x.storage, f"{keys} + {cell_at(place)}"), dtype)
                less, greater = _less(w, other, key, dtype), _less(w, key, other, dtype)
                return f"({less} | (!{greater} & ({place} < {at})))"

            if source is None:
                w.write(dialect.variable(dialect.index_type, "place", start))
                with w.repeat(start, w.let(w.smaller(f"{start} + {span}", cells))) as other:
                    w.write(f"place += {dialect.select(comes_first(other), '1', '0')};")
            else:
                pair = w.let(f"{at} / {span} / 2 * 2 * {span}")
                first = w.let(f"{pair} + {span} - ({start} - {pair})")
                w.write(dialect.variable(dialect.index_type, "low", first))
                w.write(dialect.variable(dialect.index_type, "high", w.smaller(f"{first} + {span}", cells)))
                with w.block("while (low < high)"):
                    middle = w.let("low + (high - low) / 2")
                    w.write(f"if {comes_first(middle)} {{ low = {middle} + 1; }} else {{ high = {middle}; }}")
                w.write(
                    dialect.declare(dialect.index_type, "place", f"{pair} + {at} - {start} + low - {first}")
                )
            w.put(destination, f"{row} + place", dialect.convert(mine, dtypes.int32, dtypes.int64))
        return w.launch_threads(size)

    made = [write(_RUN, None, orders[merges % 2])]
    for merge in range(merges):
        left = merges - merge
        made.append(write(_RUN << merge, orders[left % 2], orders[(left - 1) % 2]))
    return made


def _less(w: GpuWriter, a: str, b: str, dtype: dtypes.DType) -> str:
    """NaN is the largest."""
    less = f"({w.dialect.arithmetic('less', [a, b], dtype)})"
    if not dtypes.is_float(dtype):
        return less
    a_is_number, b_is_number = (f"({w.dialect.arithmetic('equal', [x, x], dtype)})" for x in (a, b))
    return f"({a_is_number} & ({less} | !{b_is_number}))"
