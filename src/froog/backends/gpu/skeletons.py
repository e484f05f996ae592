"""From a `plan.Kernel` to launches: which thread takes which positions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from froog.backends.gpu.columns import with_column_sums
from froog.backends.gpu.launch import Launch, Target
from froog.backends.gpu.reductions import reduce, wide
from froog.backends.gpu.writer import GpuWriter, ceil_div, power_of_two, scratch, vector_width
from froog.compiler.plan import Kernel, Storage, values_in
from froog.compiler.render import combined

_SHORT_SCAN = 128
_MOST_OWNERS = 256


def launches(kernel: Kernel, target: Target, generic: bool = False, vectors: bool = True) -> list[Launch]:
    """The launches that perform `kernel`, in order. With `generic`, sizes are arguments.

    If one of them has `vectors` and a buffer turns out not to be aligned, ask again with `vectors=False`.
    """
    if kernel.size == 0:
        return []
    if kernel.kind == "scan":
        return _scan(kernel, target, generic)
    if kernel.kind == "scatter":
        return [_scatter(kernel, target, generic)]
    width = vector_width(kernel, target) if vectors else 1
    if any(store.per_column for store in kernel.stores):
        return with_column_sums(kernel, target, width)
    if kernel.kind == "reduce":
        return reduce(kernel, target, generic, width)
    return [_map(kernel, target, generic, width)]


def _map(kernel: Kernel, target: Target, generic: bool, width: int) -> Launch:
    w = GpuWriter.of(kernel, target, generic)
    with w.threads(kernel.size // width) as number:
        w.place(w.let(f"{number} * {width}"), list(w.loops))
        with w.positions(width, kernel.stores):
            pass
    return w.launch_threads(kernel.size // width)


@contextmanager
def _rows(w: GpuWriter, kernel: Kernel, sharers: int) -> Iterator[tuple[str, str]]:
    """A block for each of the `sharers` of each row, which yields the numbers of both."""
    rows = kernel.size // kernel.row_length
    with w.threads(rows * sharers) as number:
        count = w.count(rows)
        row = w.let(f"{number} % {count}", "row")
        w.place(row, [loop for loop in w.loops if not kernel.is_reduced(loop)])
        yield row, w.let(f"{number} / {count}")


@contextmanager
def _walk(w: GpuWriter, kernel: Kernel, start: str, end: str) -> Iterator[None]:
    with w.repeat(start, end) as step:
        w.place(step, [loop for loop in w.loops if kernel.is_reduced(loop)])
        yield


def _scan(kernel: Kernel, target: Target, generic: bool) -> list[Launch]:
    """A long row is cut into chunks. The first launch sums each, and the second starts from those sums."""
    (running,) = (expr for expr in kernel.expressions() if expr.op == "scan")
    length, dtype = kernel.row_length, wide(running.dtype)
    rows = kernel.size // length
    chunk = length if length <= _SHORT_SCAN else math.isqrt(length)
    chunks = ceil_div(length, chunk)

    def write(sums: Storage | None, summing: bool) -> Launch:
        w = GpuWriter.of(kernel, target, generic)
        dialect = w.dialect
        with _rows(w, kernel, chunks) as (row, part):
            for name in ("before", "total"):
                w.write(dialect.variable(dialect.type(dtype), name, w.zero(dtype)))
            if sums and not summing:
                with w.repeat("0", part) as other:
                    earlier = w.get(sums, f"{other} * {w.count(rows)} + {row}")
                    w.write(f"before = {combined(dialect, 'sum', 'before', earlier, dtype)};")
            start = w.let(f"{part} * {w.count(chunk)}")
            end = w.let(w.smaller(f"{start} + {w.count(chunk)}", w.count(length)))
            with _walk(w, kernel, start, end):
                w.write(f"total = {combined(dialect, 'sum', 'total', w.value(running.args[0]), dtype)};")
                if not summing:
                    both = combined(dialect, "sum", "before", "total", dtype)
                    w.define(running, dialect.rounded(both, running.dtype))
                    w.store(kernel.stores)
            if sums and summing:
                w.put(sums, f"{part} * {w.count(rows)} + {row}", "total")
        return w.launch_threads(rows * chunks)

    if chunks == 1:
        return [write(None, summing=False)]
    sums = scratch(rows * chunks, dtype)
    return [write(sums, summing=True), write(sums, summing=False)]


def _scatter(kernel: Kernel, target: Target, generic: bool) -> Launch:
    (store,), w = kernel.stores, GpuWriter.of(kernel, target, generic)
    dtype, chosen = store.storage.dtype, values_in(store.index)
    if kernel.row_length == 1:
        return _map(replace(kernel, kind="map"), target, generic, 1)
    if store.add and w.dialect.atomic_add("b0", "0", "0", dtype):
        with w.threads(kernel.size) as number:
            w.place(number, list(w.loops))
            value, *_ = [w.value(expr) for expr in (store.value, *chosen)]
            w.written.add(store.storage)
            w.write(w.dialect.atomic_add(w.buffer(store.storage), w.index(store.index), value, dtype) or "")
        return w.launch_threads(kernel.size)

    # Several threads read a row's indices in order, and each writes only the cells that it owns.
    rows = kernel.size // kernel.row_length
    wanted = min(ceil_div(target.units * 1024, rows), ceil_div(kernel.row_length, 8), _MOST_OWNERS)
    owners = power_of_two(wanted) if chosen else 1
    with _rows(w, kernel, owners) as (_, owner), _walk(w, kernel, "0", w.count(kernel.row_length)):
        cell = w.dialect.to_index(w.value(chosen[0])) if chosen else "0"
        with w.block(f"if (({cell} & {w.count(owners - 1)}) == {owner})"):
            w.store(kernel.stores)
    return w.launch_threads(rows * owners)
