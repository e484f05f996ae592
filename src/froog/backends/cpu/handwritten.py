"""From a call to the launch of a hand-written function in c/."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from froog.backends.cpu import loops
from froog.backends.cpu.native import Launch, Library
from froog.compiler.plan import Call
from froog.compiler.render import is_half
from froog.compiler.simplify import Builder
from froog.compiler.views import STRIDED
from froog.core import dtypes
from froog.core import primitives as P
from froog.transforms.graph import Node

_THREAD_WORK = 400_000  # floating-point operations that make another thread worth starting


class Arguments(NamedTuple):
    sizes: list[int]  # `job->sizes`
    tasks: int
    scratch_cells: int = 0  # for each thread, of the library's type `real`
    columns: int = 0  # the width of the matrix whose blocks go to an epilogue, if the layout allows one
    extra_work: int = 0  # beside the call's `flops` and the writing of its result


def as_stored(x: Node, build: Builder) -> Node:
    """The 16-bit floats that `x` was widened from, for a kernel that widens as it reads. Else `x` itself."""
    if x.op is P.cast and x.dtype == dtypes.float32 and is_half(x.inputs[0].dtype):
        return x.inputs[0]
    if x.op in STRIDED and (source := as_stored(x.inputs[0], build)) is not x.inputs[0]:
        return build.op(x.op, source, **x.params)
    return x


def storage_kind(dtype: dtypes.DType) -> int:
    """As `Stored` in lanes.h."""
    return {"bfloat16": 1, "float16": 2}.get(dtype.name, 0)


def launch(call: Call, library: Library, function: str, arguments: Arguments) -> Launch:
    """`job->buffers` lists the inputs, then the outputs. With an epilogue, the function writes no output."""
    sizes, tasks, cells, columns, extra_work = arguments
    result = call.outputs[0]
    buffers: list[Any] = [(view.storage, view.offset) for view in call.inputs]
    buffers += [(None, 0)] if call.epilogue else [(view.storage, view.offset) for view in call.outputs]
    work = call.params.get("flops", 0) + 16 * math.prod(result.shape) + extra_work
    if "lanes.h" in library.files:
        library = library._replace(only_real=not any(storage_kind(x.storage.dtype) for x in call.inputs))
    made = Launch(function, buffers, sizes, tasks, library=library)
    made.grain, made.scratch = -(-_THREAD_WORK * tasks // work), cells * library.real.itemsize
    if call.epilogue:
        made.epilogue = loops.epilogue(call.epilogue, columns, result.storage.dtype)
    return made
