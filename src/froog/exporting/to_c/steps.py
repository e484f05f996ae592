"""A program's launches as tables of `froog_step`, which model.c describes and runs."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from froog.backends import walker
from froog.backends.cpu.native import Launch
from froog.compiler.plan import Loop, Storage
from froog.exporting.to_c.kernels import Kernels
from froog.exporting.to_c.planning import Program

ARENA, WEIGHTS, FIRST_ARGUMENT = 0, 1, 2  # the numbers of the memories


class _Writer:
    def __init__(self, program: Program, kernels: Kernels, places: Sequence[tuple[int, int]]) -> None:
        self.plan, self.kernels, self.places = program.plan, kernels, places
        self.rows: list[str] = []

    def address(self, storage: Storage | None, offset: int = 0) -> tuple[int, int]:
        if storage is None:
            return ARENA, 0
        slot, start = walker.place(storage, self.plan)
        memory, first = (ARENA, 0) if slot == walker.ARENA else self.places[slot]
        return memory, first + start + offset * storage.dtype.itemsize

    def row(self, launch: Launch) -> str:
        after = launch.epilogue or Launch("")
        functions = self.kernels.name(launch), self.kernels.name(after) if launch.epilogue else 0
        counts = (
            launch.tasks,
            launch.grain,
            after.streams,
            len(launch.buffers),
            len(after.buffers),
            len(launch.sizes),
        )
        words = [word for buffer in launch.buffers + after.buffers for word in self.address(*buffer)]
        numbers = ", ".join(str(int(word)) for word in words + launch.sizes + after.sizes)
        return f"  {{{', '.join(map(str, functions + counts))}, (const int64_t[]){{{numbers}}}}},"

    def statements(self, launches: list[Any], indent: str = "  ") -> list[str]:
        lines = []
        for is_loop, group in itertools.groupby(launches, lambda x: isinstance(x, walker.Repeat)):
            if is_loop:
                for repeat in group:
                    body = self.statements(repeat.launches, indent + "  ")
                    lines += [f"{indent}{self.head(repeat.loop)} {{", *body, f"{indent}}}"]
            else:
                first = len(self.rows)
                self.rows += map(self.row, group)
                run = f"froog_run(froog_steps + {first}, {len(self.rows) - first}, memory, work)"
                lines.append(f"{indent}if ({run}) return 1;")
        return lines

    def head(self, loop: Loop) -> str:
        place = "memory[{}] + {}".format(*self.address(loop.cell))
        if loop.is_counted:
            counter = f"*(int64_t *)({place})"
            return f"for ({counter} = 0; {counter} < {loop.rounds}; ++{counter})"
        return f"{'if' if loop.rounds == 1 else 'while'} (*({place}))"


def source(program: Program, kernels: Kernels, places: Sequence[tuple[int, int]]) -> str:
    writer = _Writer(program, kernels, places)
    setup, steps = writer.statements(program.setup), writer.statements(program.steps)
    scratch = -(-max((x.scratch for x in program.launches), default=0) // 4096) * 4096
    shared = max((x.shared for x in program.launches), default=0)
    lines = [
        "#if VECTOR_BYTES == {} && TILE_VECTORS == {}".format(*program.tiles),
        f"enum {{ FROOG_ARENA_BYTES = {program.plan.arena_bytes}, FROOG_SCRATCH_BYTES = {scratch}, "
        f"FROOG_SHARED_BYTES = {shared} }};",
        "static const froog_step froog_steps[] = {",
        *writer.rows,
        "  {0}\n};",
    ]
    for name, body in ("prepare", setup), ("compute", steps):
        lines += [
            f"static int froog_{name}(char *const *memory, const froog_work *work) {{",
            *body,
            "  return 0;\n}",
        ]
    return "\n".join([*lines, "#endif\n"])
