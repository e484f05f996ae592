"""Depthwise convolution and its input's gradient. A thread computes a strip of one channel's row in
registers, and so reads each cell once for all the windows that cover it."""

from __future__ import annotations

import itertools
import math
from typing import Any

from froog.backends.gpu.epilogues import deliver
from froog.backends.gpu.launch import Launch, Target
from froog.backends.gpu.reductions import wide
from froog.backends.gpu.writer import GpuWriter, ceil_div
from froog.compiler.plan import Call
from froog.dispatch import Shape

_WIDEST = 16  # a row of the window is written out


def is_depthwise(weights: Shape, params: dict[str, Any]) -> bool:
    return (
        weights[:2] == (params["groups"], 1)
        and weights[0] > 1
        and max(weights[3], *params["stride"]) <= _WIDEST
    )


def depthwise(call: Call, target: Target, generic: bool) -> Launch:
    (x, weights), (images, channels, height, width) = call.inputs, call.outputs[0].shape
    (down, across), (row_gap, gap) = call.params["stride"], call.params["dilation"]
    (top, _), (left, _) = call.params["padding"]
    w, dtype, forward = GpuWriter.of_call(call, target, generic), wide(x.storage.dtype), call.op == "conv"
    dialect = w.dialect
    strip = 4 if generic or images * channels * height * width >= target.units * 2048 else 1
    strip = strip if forward else math.lcm(strip, across)
    strips = ceil_div(width, strip)

    # Which cell of `x`, counting from the strip's first, meets which tap for which result.
    meetings: dict[int, list[tuple[int, int]]] = {}
    for result, tap in itertools.product(range(strip), range(weights.shape[3])):
        cell, between = (
            (result * across + tap * gap - left, 0) if forward else divmod(result + left - tap * gap, across)
        )
        if not between:
            meetings.setdefault(cell, []).append((result, tap))

    with w.threads(images * height * strips * channels) as rest:
        numbers = []
        for count in map(w.count, (channels, strips, height)):
            numbers.append(w.let(f"{rest} % {count}"))
            rest = w.let(f"{rest} / {count}")
        (channel, number, row), image = numbers, rest
        first = w.let(f"{number} * {strip * across if forward else strip // across}")
        x_step, w_step = ([w.size(stride) for stride in view.strides] for view in (x, weights))
        x_height, x_width = w.count(x.shape[2]), w.count(x.shape[3])
        plane = w.let(f"{w.size(x.offset)} + {image} * {x_step[0]} + {channel} * {x_step[1]}")
        filter = w.let(f"{w.size(weights.offset)} + {channel} * {w_step[0]}")
        w.write(dialect.array(dialect.type(dtype), "sums", strip))
        w.write(" ".join(f"sums[{result}] = {w.zero(dtype)};" for result in range(strip)))
        with w.repeat("0", str(weights.shape[2]), unroll=min(weights.shape[2], 7)) as r:
            apart = 1 if forward else down
            point = w.let(
                f"{row} * {down} + {r} * {row_gap} - {top}" if forward else f"{row} + {top} - {r} * {row_gap}"
            )
            source = w.let(f"{point} / {apart}")
            on_image = f"({point} >= 0) & ({point} % {apart} == 0) & ({source} < {x_height})"
            taps = [
                w.number(w.get(weights.storage, f"{filter} + {r} * {w_step[2]} + {tap} * {w_step[3]}"), dtype)
                for tap in range(weights.shape[3])
            ]
            for cell, uses in sorted(meetings.items()):
                column = w.let(f"{first} + {cell}")
                value = w.get(x.storage, f"{plane} + {source} * {x_step[2]} + {column} * {x_step[3]}")
                inside = f"({on_image} & ({column} >= 0) & ({column} < {x_width}))"
                value = w.number(dialect.select(inside, value, w.zero(dtype)), dtype)
                for result, tap in uses:
                    total = f"sums[{result}]"
                    w.write(f"{total} = {dialect.multiply_add(value, taps[tap], total, dtype)};")
        columns = w.count(width)
        with w.each(strip) as place:
            column = w.let(f"{number} * {strip} + {place}")
            with w.block(f"if ({column} < {columns})"):
                pixel = f"({image} * {w.count(height)} + {row}) * {columns} + {column}"
                deliver(w, call, f"({pixel}) * {w.count(channels)} + {channel}", f"sums[{place}]")
    return w.launch_threads(images * height * strips * channels)
