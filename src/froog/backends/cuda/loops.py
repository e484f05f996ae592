"""Loops and branches that the GPU runs by itself: small ones in one kernel, others as nodes of a graph."""

from __future__ import annotations

import functools
import itertools
import textwrap
from typing import Any

import numpy as np

from froog.backends.cuda import dialect
from froog.backends.cuda.device import CudaDevice
from froog.backends.cuda.driver import Arguments, Gpu, check, cu
from froog.backends.cuda.graphs import Graph, conditional
from froog.backends.cuda.nvrtc import source_file
from froog.backends.cuda.operations import CudaWalker, Generated, Operation
from froog.backends.gpu.launch import Launch
from froog.backends.gpu.walker import GpuWalker
from froog.backends.walker import Repeat, Work, every_launch
from froog.compiler.plan import Kernel, Loop, Storage, every_step

_MOST_GROUPS = 8  # of a launch, that one work group goes through sooner than a graph starts a kernel
_MOST_WORDS = 4000  # of a kernel's arguments


class LoopWalker(CudaWalker):
    def repeat(self, loop: Loop) -> list[Any]:
        if all(isinstance(step, (Kernel, Loop)) for step in every_step(loop.steps)):
            (plain,) = GpuWalker(self.target, self.generic, vectors=False).repeat(loop)
            launches = [x for x in every_launch([plain]) if isinstance(x, Launch)]
            if self._fit_one_group(launches):
                return [InOneKernel(self.backend.gpu, plain, launches[0])]
        return [Steered(self.backend, loop, self.walk(loop.steps))]

    def _fit_one_group(self, launches: list[Launch]) -> bool:
        return (
            len({launch.threads for launch in launches}) == 1
            and all(launch.groups <= _MOST_GROUPS for launch in launches)
            and sum(8 * length for x in launches for _, _, length in x.shared) <= self.target.shared_bytes
            and sum(len(x.buffers) + len(x.sizes) + 3 for x in launches) <= _MOST_WORDS
        )


class InOneKernel(Generated):
    """One work group performs all the launches of all rounds, with a barrier after each."""

    def __init__(self, gpu: Gpu, repeat: Repeat, model: Launch) -> None:
        self.operands: list[tuple[Storage, int]] = []
        self.written = set(repeat.loop.writes())
        self._numbers: list[int] = []
        self._fault_address = gpu.fault_address
        body = self._loop(repeat)
        table = [0] * len(self.operands) + self._numbers
        lines = [f"  const int64_t *address = table.word, *number = address + {len(self.operands)};", body]
        self.source = dialect.function(model, [f"const __grid_constant__ Table<{len(table)}> table"], lines)
        self._arguments, self._pointers = Arguments(table), slice(len(self.operands))
        self._how = gpu.early_launch(1, model.threads)

    def _address(self, storage: Storage) -> str:
        self.operands.append((storage, 0))
        return f"address[{len(self.operands) - 1}]"

    def _number(self, value: int) -> str:
        self._numbers.append(value)
        return f"number[{len(self._numbers) - 1}]"

    def _loop(self, repeat: Repeat) -> str:
        loop, cell = repeat.loop, self._address(repeat.loop.cell)
        if loop.is_counted:
            head = f"for (int64_t turn = 0; turn < {self._number(loop.rounds or 0)}; turn++)"
            first = f"  if (threadIdx.x == 0) *(int64_t*){cell} = turn;"
        else:
            head, first = f"{'if' if loop.rounds else 'while'} (*(uint8_t*){cell})", ""
        parts = [self._loop(x) if isinstance(x, Repeat) else self._launch(x) for x in repeat.launches]
        lines = [head + " {", first, "  __syncthreads();", *parts, "}", "__syncthreads();"]
        return textwrap.indent("\n".join(filter(None, lines)), "  ")

    def _launch(self, launch: Launch) -> str:
        values = [*map(self._address, launch.buffers), *map(self._number, launch.sizes)]
        values += [self._number(self._fault_address)] if launch.checks else []
        groups = self._number(launch.groups)
        lines = [
            f"for ({launch.index_type} group = 0, lane = threadIdx.x; group < {groups}; group++) {{",
            *(
                f"  {kind} {name} = ({kind}){x};"
                for (kind, name), x in zip(dialect.declarations(launch), values)
            ),
            *(f"  __shared__ {cell} {name}[{length}];" for cell, name, length in launch.shared),
            launch.body,
            "  __syncthreads();",
            "}",
        ]
        return textwrap.indent("\n".join(lines), "  ")


class _Steering(Generated):
    """The kernel that tells a conditional node whether to run its body."""

    def __init__(self, gpu: Gpu) -> None:
        self.source, self._gpu, self._how = source_file("steering.cu"), gpu, gpu.early_launch(1, 1)

    def launch(self, *values: int) -> None:
        arguments = Arguments(values)
        check(cu.cuLaunchKernel(self.function, 1, 1, 1, 1, 1, 1, 0, self._gpu.stream, arguments.address, 0))


class Steered(Repeat, Operation):
    """A conditional node, or Python's loop if a round calls Python. Its first operand is the loop's cell."""

    def __init__(self, backend: CudaDevice, loop: Loop, work: list[Work]) -> None:
        super().__init__(loop, work)
        self._backend, self._body, self._steering = backend, self.launches, _Steering(backend.gpu)
        self.launches = [*self._body, self._steering]
        self.operands = [(loop.cell, 0), *(operand for x in self._body for operand in x.operands)]
        self.written = {storage for x in self._body for storage in x.written}
        self.aligned = [storage for x in self._body for storage in x.aligned]

    def start(self, addresses: list[int]) -> None:
        backend, loop, cell = self._backend, self.loop, addresses[0]
        if self.calls_python:
            for number in self.rounds(lambda: backend.fetch(cell, 0, loop.cell.dtype, (), ())):
                if loop.is_counted:
                    backend.fill(cell, 0, np.array(number, loop.cell.dtype))
                self._start_body(addresses)
        elif Graph.is_recording(backend.gpu):
            rounds = loop.rounds if loop.is_counted and loop.rounds else 0
            steer = functools.partial(self._steering.launch, cell, rounds)
            conditional(backend.gpu, steer, lambda: self._start_body(addresses), once=loop.rounds == 1)
        else:
            Graph(backend.gpu, lambda: self.start(addresses))()

    def _start_body(self, addresses: list[int]) -> None:
        rest = iter(addresses[1:])
        for operation in self._body:
            operation.start(list(itertools.islice(rest, len(operation.operands))))
