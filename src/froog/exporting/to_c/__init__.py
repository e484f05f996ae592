"""A graph as one C file and its header, made of the kernels that `jit` would run.

How those cut up their work depends on the width of the processor's vectors. So `planning` makes a plan for
each width, and the preprocessor picks one. `kernels` gathers their code, and `steps` writes them as tables.
"""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import BinaryIO

import numpy as np

import froog
from froog.backends.cpu import native, toolchain
from froog.compiler.render import Dialect, is_half
from froog.core import dtypes
from froog.exporting.recording import ExportError, Recording, Subject, values_of
from froog.exporting.to_c import kernels, planning, steps
from froog.support.atomic import replacing
from froog.transforms.graph import Node

_MOST_BYTES = 2**31 - 2**26  # of static data, in the usual code models
_ALIGNMENT, _LINE_BYTES, _CHUNK_BYTES = 64, 1024, 2**22
_RESERVED = """
main alignas alignof and asm auto bool break case catch char class const constexpr continue default delete
do double else enum export extern false float for friend goto if inline int linux long namespace new not
nullptr operator or private protected public register restrict return short signed sizeof static struct
switch template this throw true try typedef typeof union unix unsigned using virtual void volatile while xor
"""


def write(subject: Subject, path: Path, threads: int) -> None:
    name, recording = _function_name(path), subject.record()
    graph, arrays = planning.frozen(recording), _arrays(recording)
    programs = [planning.program(graph, tiles, threads) for tiles in planning.TILES]
    places, size = _places(recording, arrays)
    if (needed := size + max(x.plan.arena_bytes for x in programs)) > _MOST_BYTES:
        raise ExportError(
            f"the weights and the working memory take {needed / 2**30:.1f} GiB, and a C program's static "
            f"data must stay below 2 GiB. Use nn.quantize, a smaller batch, or a .onnx file."
        )
    code = kernels.Kernels(launch for program in programs for launch in program.launches)
    ends = _ends(recording, subject.input_names)
    parts = {
        "name": name,
        "NAME": name.upper(),
        "version": froog.__version__,
        "parameters": ", ".join(f"{kind} *{end}" for end, kind, _, _ in ends),
        "arguments": "".join(f", (char *){end}" for end, *_ in ends),
        "missing": " || ".join(f"!{end}" for end, _, _, node in ends if node.size) or "0",
        "sizes": "\n".join(_size_macro(name, *end) for end in ends),
        "flags": " -pthread" * (threads > 1),
        "threads": threads,
        "error_bytes": native.ERROR_BYTES,
        "kernels": code.source(with_pool=threads > 1),
        "plans": "\n".join(steps.source(program, code, places) for program in programs),
        "size": size + 1,
    }
    before, after = _filled("model.c", parts).split("@weights")
    with replacing(path) as source, replacing(path.with_suffix(".h")) as header, source.open("wb") as file:
        header.write_text(_filled("model.h", parts), encoding="ascii")
        file.write(before.encode())
        for array in arrays.values():
            _write_literal(file, array.tobytes() + bytes(-array.nbytes % _ALIGNMENT))
        file.write(after.encode())


def _filled(template: str, parts: dict[str, object]) -> str:
    return Template(Path(__file__).with_name(template).read_text(encoding="utf-8")).substitute(parts)


def _function_name(path: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9]", "_", path.stem)
    name = name if name[0].isalpha() else f"net_{name.lstrip('_')}"
    ours = kernels.declared(toolchain.source("task.h") + toolchain.source("math.h"), with_macros=True)
    in_library = os.name == "posix" and hasattr(ctypes.CDLL(None), name)
    if in_library or name in ours or name in _RESERVED.split() or re.fullmatch(r"froog\d*_.*|.*\d_t", name):
        raise ValueError(
            f"export: the function is named after the file, but {name!r} already means something in C; "
            f"call the file {name}_net.c"
        )
    return name


def _arrays(recording: Recording) -> dict[Node, np.ndarray]:
    used = {*recording.graph.outputs, *(x for node in recording.graph.nodes for x in node.inputs)}
    weights = {node: values_of(tensor) for node, (_, tensor) in recording.weights.items() if node in used}
    return weights | {node: array for node, array in recording.constants.items() if node in used}


def _places(recording: Recording, arrays: dict[Node, np.ndarray]) -> tuple[list[tuple[int, int]], int]:
    """For each slot of a plan, the number of its memory and its first byte there. Then the weights' size."""
    graph, starts, size = recording.graph, {}, 0
    for node, array in arrays.items():
        starts[node], size = size, size + array.nbytes + -array.nbytes % _ALIGNMENT
    ends = [(steps.FIRST_ARGUMENT + number, 0) for number in range(recording.arguments + len(graph.outputs))]
    weights = [(steps.WEIGHTS, starts.get(node, 0)) for node in graph.inputs[recording.arguments :]]
    return ends[: recording.arguments] + weights + ends[recording.arguments :], size


def _ends(recording: Recording, input_names: Sequence[str]) -> list[tuple[str, str, str, Node]]:
    """Each parameter's name and type in C, its name in Python, and its node."""
    inputs, outputs = (
        zip(input_names, recording.graph.inputs),
        zip(recording.output_names, recording.graph.outputs),
    )
    return [
        (f"{side}{number}", qualifier + _cell_type(node.dtype), name, node)
        for side, qualifier, named in (("input", "const ", inputs), ("output", "", outputs))
        for number, (name, node) in enumerate(named)
    ]


def _cell_type(dtype: dtypes.DType) -> str:
    return "uint16_t" if is_half(dtype) else Dialect().type(dtype)


def _size_macro(function: str, end: str, _: str, name: str, node: Node) -> str:
    harmless = re.sub(r"[^A-Za-z0-9_.]", "_", name)
    return (
        f"#define {function.upper()}_{end.upper()}_SIZE {node.size}  // {harmless}: {node.dtype} {node.shape}"
    )


# Compilers read a string many times faster than a list of numbers. A "?" could begin a trigraph.
_SPELLINGS = np.array(
    [bytes([x]) if 32 <= x < 127 and x not in b'"\\?' else b"\\%03o" % x for x in range(256)], "S4"
).view(np.uint32)


def _write_literal(file: BinaryIO, content: bytes) -> None:
    for start in range(0, len(content), _CHUNK_BYTES):
        spelled = _SPELLINGS[np.frombuffer(content, np.uint8)[start : start + _CHUNK_BYTES]]
        lines = (spelled[at : at + _LINE_BYTES].tobytes() for at in range(0, len(spelled), _LINE_BYTES))
        file.write((b'"' + b'"\n"'.join(lines) + b'"\n').translate(None, b"\0"))
