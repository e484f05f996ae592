"""The arithmetic of attention and of its gradients. Nothing is atomic, so each run gives the same bits."""

from __future__ import annotations

import math

import numpy as np

from froog.backends.gpu.attention.calls import FORWARD
from froog.backends.gpu.attention.sweep import MakeTiles, Sweep
from froog.backends.gpu.attention.tiles import SPAN, PlainTiles, Rows
from froog.backends.gpu.attention.weights import Weights, exp
from froog.backends.gpu.launch import Launch
from froog.backends.gpu.reductions import wide
from froog.backends.gpu.walker import GpuWalker
from froog.backends.gpu.writer import GpuWriter, ceil_div, scratch
from froog.compiler.plan import Call, View
from froog.core import dtypes
from froog.core.dtypes import DType
from froog.support import strides as S

_MOST_PARTS = 32
_SLACK = 8  # bits by which a score may pass its row's peak before that follows, if weights are `in_bits`
_MOST_COLUMNS = 256  # of the results that one work group holds in registers


def launches(call: Call, walker: GpuWalker, make_tiles: MakeTiles = PlainTiles) -> list[Launch]:
    if call.op is FORWARD:
        return _forward(call, walker, make_tiles)
    q, _, v = call.inputs[:3]
    buffers = len({view.storage for view in call.inputs + call.outputs[1:]})
    together = q.shape[3] + v.shape[3] <= _MOST_COLUMNS and buffers <= walker.target.most_buffers
    return [
        _gradients(Sweep(call, walker, make_tiles, by_keys=names != "q"), call, names)
        for names in ["q", *(["kv"] if together else "kv")]
    ]


def _forward(call: Call, walker: GpuWalker, make_tiles: MakeTiles) -> list[Launch]:
    """Few queries, as in decoding, cannot fill the device. Then the keys are shared out too."""
    (batch, heads, length, width), k = call.outputs[0].shape, call.inputs[1]
    groups = batch * k.shape[1] * ceil_div(length * heads // k.shape[1], SPAN)
    parts = min(2 * walker.target.units // groups, k.shape[2] // SPAN, _MOST_PARTS)
    if parts <= 2 or walker.target.steady and length > 1:
        sweep = Sweep(call, walker, make_tiles)
        weights = Weights(sweep)
        mixed, peaks, totals = _mix(sweep, weights, call)
        results = [sweep.queries(view) for view in call.outputs]
        for i, row in sweep.own_rows():
            leads = f"lane % {sweep.tiles.sharers} == 0"
            factor = _finish(sweep.w, results, row, f"{peaks}[{i}]", f"{totals}[{i}]", leads, weights.gain)
            sweep.tiles.store(mixed, results[0], i, row, factor)
        return [sweep.launch()]

    shape = (batch * parts, heads, length, width + 2)  # each part's unscaled result, peak and total
    partial = View(scratch(math.prod(shape), wide(k.storage.dtype)), shape, S.dense(shape))
    sweep = Sweep(call, walker, make_tiles, parts=parts)
    w, weights = sweep.w, Weights(sweep)
    mixed, peaks, totals = _mix(sweep, weights, call)
    place = w.let(f"{sweep.batch} * {w.count(parts)} + {sweep.part}")
    rows = sweep.queries(partial, place)
    rows.width = width
    for i, row in sweep.own_rows():
        sweep.tiles.store(mixed, rows, i, row, sweep.constant(weights.gain))
        with w.block(f"if (lane % {sweep.tiles.sharers} == 0)"):
            rows.put(row, width, f"{peaks}[{i}]")
            rows.put(row, width + 1, f"{totals}[{i}]")
    return [sweep.launch(), _merge(call, walker, partial, parts)]


def _mix(sweep: Sweep, weights: Weights, call: Call) -> tuple[str, str, str]:
    """The weighted sum of the values, and each row's peak and total. Whenever a row's peak rises, what has
    been added up so far fades to match."""
    w, tiles, dtype = sweep.w, sweep.tiles, sweep.dtype
    q, k, v = sweep.queries(call.inputs[0]), *map(sweep.keys, call.inputs[1:3])
    mixed, totals = tiles.zeros(v.width), tiles.filled(tiles.rows, w.zero(dtype))
    peaks = tiles.filled(tiles.rows, _lowest(w, dtype))
    with sweep.blocks((q, k), also=[v]) as (scores,):
        best = tiles.filled(tiles.rows, sweep.constant(-math.inf))
        for i in tiles.each_row():
            for j in tiles.each_column():
                larger = w.dialect.extreme("max", f"{best}[{i}]", tiles.cell(scores, i, j), dtype)
                w.write(f"{best}[{i}] = {larger};")
        tiles.pool("max", best)
        for i in tiles.each_row():
            peak, risen = f"{peaks}[{i}]", weights.exponent(f"{best}[{i}]")
            with w.block(f"if ({risen} > {peak} + {sweep.constant(_SLACK * weights.in_bits)})"):
                fade = weights.power(f"{peak} - {risen}")
                w.write(f"{peak} = {risen}; {totals}[{i}] *= {fade};")
                for j in tiles.each_column(v.width):
                    w.write(f"{tiles.cell(mixed, i, j)} *= {fade};")
        for i in tiles.each_row():
            for j in tiles.each_column():
                weight = weights.of(tiles.cell(scores, i, j), f"{peaks}[{i}]")
                w.write(f"{totals}[{i}] += {weight};")
                w.write(f"{tiles.cell(scores, i, j)} = {weights.dropping(i, j)(weight)};")
        tiles.add_products((mixed, scores, v))
    tiles.pool("sum", totals)
    for i in tiles.each_row():
        w.write(f"{peaks}[{i}] *= {sweep.constant(1 / weights.unit)};")
    return mixed, peaks, totals


def _finish(
    w: GpuWriter, results: list[Rows], row: str, peak: str, total: str, leads: str, gain: float
) -> str:
    """Store a row's peak and log-total if the thread `leads`, and return the factor for its result."""
    dtype, select = results[1].view.storage.dtype, w.dialect.select
    blind = w.number(f"{total} == {w.zero(dtype)}", dtypes.boolean)
    total = w.number(select(blind, w.dialect.literal(np.ones((), dtype)), total), dtype)
    with w.block(f"if ({leads})"):
        results[1].put(row, 0, select(blind, w.zero(dtype), peak))
        results[2].put(row, 0, f"{w.dialect.function('log', dtype)}({total})")
    return w.number(f"{w.dialect.literal(np.asarray(gain, dtype))} / {total}", dtype)


def _merge(call: Call, walker: GpuWalker, partial: View, parts: int) -> Launch:
    """A thread for each cell of the result adds up the parts."""
    w, dtype = GpuWriter.of_call(call, walker.target, walker.generic), partial.storage.dtype
    shape = call.outputs[0].shape
    with w.threads(math.prod(shape)) as number:
        column, row, head, batch = w.digits(number, shape[:0:-1])
        count, jump = w.count(parts), w.count(partial.strides[0])
        rows = Rows(w, partial, w.let(f"{batch} * {count}"), head, 1)

        def of_part(part: str, column: str | int) -> str:
            return w.number(w.get(partial.storage, f"{rows.at(row, column)} + {part} * {jump}"), dtype)

        for name, value in ("peak", _lowest(w, dtype)), ("total", w.zero(dtype)), ("mixed", w.zero(dtype)):
            w.write(w.dialect.variable(w.dialect.type(dtype), name, value))
        with w.repeat("0", count, unroll=_MOST_PARTS) as part:
            w.write(f"peak = {w.dialect.extreme('max', 'peak', of_part(part, shape[3]), dtype)};")
        with w.repeat("0", count, unroll=_MOST_PARTS) as part:
            fade = exp(w, f"{of_part(part, shape[3])} - peak", dtype)
            w.write(f"total += {of_part(part, shape[3] + 1)} * {fade};")
            w.write(f"mixed += {of_part(part, column)} * {fade};")
        results = [Rows(w, view, batch, head, 1) for view in call.outputs]
        factor = _finish(w, results, row, "peak", "total", f"{column} == 0", 1.0)
        results[0].put(row, column, w.number(f"mixed * {factor}", dtype))
    return w.launch_threads(math.prod(shape))


def _gradients(sweep: Sweep, call: Call, names: str) -> Launch:
    """Those of "q", or of "k", "v" or both. The weights are computed anew."""
    w, tiles, weights = sweep.w, sweep.tiles, Weights(sweep)
    q, g = (sweep.queries(call.inputs[at]) for at in (0, 3))
    k, v = map(sweep.keys, call.inputs[1:3])
    numbers = call.inputs[4]
    shifts = [sweep.per_query(numbers, column, weights.unit) for column in range(numbers.shape[3] - 1)]
    mean = sweep.per_query(numbers, len(shifts))
    factors = {"q": k, "k": q, "v": g}
    sums = {name: tiles.zeros(factors[name].width) for name in names}
    pairs = [(q, k)] if names == "v" else [(q, k), (g, v)]
    with sweep.blocks(*pairs, also=[factors[name] for name in names]) as products:
        scores, pulled = products[0], products[-1]
        for i in tiles.each_row():
            for j in tiles.each_column():
                score, pull = tiles.cell(scores, i, j), tiles.cell(pulled, i, j)
                dropped = weights.dropping(i, j)
                weight = weights.of(score, *(shift(i, j) for shift in shifts))
                if names != "v":
                    gained = f"{pull} * {sweep.constant(weights.gain)}" if weights.seed else pull
                    w.write(f"{pull} = {weight} * ({dropped(gained)} - {mean(i, j)});")
                if "v" in names:
                    w.write(f"{score} = {dropped(weight)};")
        tiles.add_products(*((sums[x], scores if x == "v" else pulled, factors[x]) for x in names))
    for name in names:
        view = call.outputs["qkv".index(name)]
        target = sweep.keys(view) if sweep.by_keys else sweep.queries(view)
        factor = sweep.constant(weights.gain if name == "v" else call.params["scale"])
        for i, row in sweep.own_rows():
            tiles.store(sums[name], target, i, row, factor)
    return sweep.launch()


def _lowest(w: GpuWriter, dtype: DType) -> str:
    """Where a peak starts. It is finite, so that a hidden score less the peak is not NaN."""
    return w.dialect.literal(np.asarray(np.finfo(dtype).min))
