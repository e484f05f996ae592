"""The table that `jitted.explain()` prints."""

from __future__ import annotations

import itertools
import math
import os
import statistics
from collections.abc import Iterator

import numpy as np

from froog.compiler.plan import Call, Kernel, Loop, Step, every_step
from froog.core import primitives as P
from froog.core.tensor import Tensor, wrap
from froog.jitting.replay import Replay

_RUNS = 7
_PLUMBING = frozenset({"load", "constant", "result", "index", "inside", "cast"})


def explain(replay: Replay, tensors: list[Tensor] | None) -> str:
    """Times the program on copies, so that no weight changes. Zeros stand in for missing arguments."""
    copies = []
    for number, x in enumerate(replay.bindings):
        tensor = tensors[number] if tensors else x.tensor
        buffer = np.zeros(*x.spec[:2]) if tensor is None else tensor._buffer
        if tensor is None and x.permuted:
            buffer = np.lib.stride_tricks.as_strided(buffer, strides=[n * buffer.itemsize for n in x.strides])
        elif tensor is None or x.in_place:
            buffer = replay.compiled.copy(buffer)
        copies.append(wrap(buffer))
    checked, replay.seen = [x.checked for x in replay.bindings], ([], None)
    compiled = replay.compiled
    buffers = [*replay.gather(copies), *(spare.take() for spare in compiled.spares)]
    compiled.prepare(buffers, [copies[number]._buffer for number in replay.frozen])
    runs = [compiled.program.times(buffers) for _ in range(_RUNS)]
    for x, before in zip(replay.bindings, checked):
        x.checked = before

    plan, times = compiled.plan, [statistics.median(column) for column in zip(*runs)]
    inner = [step for loop in every_step(plan.steps) if isinstance(loop, Loop) for step in loop.steps]
    lines = [f"{'#':>4} {'time µs':>10} {'rate':>14} {'MB':>8}  {'kernel':<58} from"]
    lines += _rows(plan.steps, dict(zip(plan.steps + inner, times)), itertools.count())
    kernels, total = sum(not isinstance(x, Loop) for x in plan.steps + inner), sum(times[: len(plan.steps)])
    lines.append(
        f"{kernels} kernels on {compiled.backend.name} take {total * 1e3:.3f} ms and "
        f"{plan.arena_bytes / 1e6:.2f} MB of working memory"
        + (f"; {len(plan.setup)} more run only when constants change" if plan.setup else "")
    )
    return "\n".join(lines)


def _rows(
    steps: list[Step], times: dict[Step, float], numbers: Iterator[int], indent: str = "", rounds: int = 1
) -> Iterator[str]:
    """Inside a loop, a time is that of all rounds. `rounds` is 0 where their number depends on data."""
    for step in steps:
        seconds, number, rate, size = times.get(step), "", "", ""
        time = "" if seconds is None else f"{seconds * 1e6:.1f}"
        if not isinstance(step, Loop):
            moved, work = _bytes(step), _flops(step)
            number, size = str(next(numbers)), f"{moved / 1e6:.2f}"
            if seconds is not None and rounds:
                speed = (work or moved) * rounds / max(seconds, 1e-9) / 1e9
                rate = f"{speed:.1f} {'GFLOP/s' if work else 'GB/s   '}"
        title = (indent + _title(step))[:58]
        yield f"{number:>4} {time:>10} {rate:>14} {size:>8}  {title:<58} {os.path.basename(step.line)}"
        if isinstance(step, Loop):
            in_all = rounds * (step.rounds or 0) if step.is_counted else 0
            yield from _rows(step.steps, times, numbers, indent + "  ", in_all)


def _title(step: Step) -> str:
    if isinstance(step, Loop):
        return f"{step.rounds} rounds of:" if step.is_counted else "if:" if step.rounds else "while:"
    if isinstance(step, Call):
        shapes = " ".join("×".join(map(str, view.shape)) for view in step.inputs[:2])
        return f"{step.op} {shapes}" + (f" + {_operations(step.epilogue)}" if step.epilogue else "")
    loops = "×".join(str(loop.size) for loop in step.loops())
    return f"{step.kind} {loops}: {_operations(step)}"


def _operations(kernel: Kernel) -> str:
    names = [x.value if x.op == "reduce" else x.op for x in kernel.expressions() if x.op not in _PLUMBING]
    return " ".join(dict.fromkeys(names)) or "copy"


def _bytes(step: Step) -> int:
    most = step.size if isinstance(step, Kernel) else math.inf
    return int(sum(min(x.size, most) * x.dtype.itemsize for x in step.reads() + step.writes()))


def _flops(step: Step) -> int:
    """Of products and convolutions. A back end that rewrites one may note the count in `flops`."""
    if isinstance(step, Kernel):
        return 0
    if "flops" in step.params or step.op not in (P.matmul, P.conv, P.conv_input, P.conv_weight):
        return step.params.get("flops", 0)
    a, b, result = (view.shape for view in (*step.inputs[:2], step.outputs[0]))
    if step.op is P.matmul:
        return 2 * math.prod(result) * a[-1]
    cells, weight = {"conv": (result, b), "conv_input": (a, b), "conv_weight": (b, result)}[step.op.name]
    return 2 * math.prod(cells) * math.prod(weight[1:])
