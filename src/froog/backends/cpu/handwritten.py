"""From a call to the launch of a hand-written function in c/."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from froog.backends.cpu import loops
from froog.backends.cpu.native import Launch, Library
from froog.compiler.plan import Call

_THREAD_WORK = 400_000  # floating-point operations that make another thread worth starting


class Arguments(NamedTuple):
    sizes: list[int]  # `job->sizes`
    tasks: int
    scratch_cells: int = 0  # for each thread, of the library's type `real`
    columns: int = 0  # the width of the matrix whose blocks go to an epilogue, if the layout allows one
    extra_work: int = 0  # beside the call's `flops` and the writing of its result


def launch(call: Call, library: Library, function: str, arguments: Arguments) -> Launch:
    """`job->buffers` lists the inputs, then the outputs. With an epilogue, the function writes no output."""
    sizes, tasks, cells, columns, extra_work = arguments
    result = call.outputs[0]
    buffers: list[Any] = [(view.storage, view.offset) for view in call.inputs]
    buffers += [(None, 0)] if call.epilogue else [(view.storage, view.offset) for view in call.outputs]
    work = call.params.get("flops", 0) + 16 * math.prod(result.shape) + extra_work
    made = Launch(function, buffers, sizes, tasks, library=library)
    made.grain, made.scratch = -(-_THREAD_WORK * tasks // work), cells * library.real.itemsize
    if call.epilogue:
        made.epilogue = loops.epilogue(call.epilogue, columns, result.storage.dtype)
    return made
