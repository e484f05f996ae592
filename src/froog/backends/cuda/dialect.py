"""How CUDA spells the kernels that `backends.gpu` lays out."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Sequence

from froog.backends.cuda.nvrtc import NAME
from froog.backends.gpu.launch import CDialect, Launch, Target
from froog.core.dtypes import DType

ALIGNMENT = 16  # bytes, which vector loads and NVIDIA's libraries need
_ATOMIC = {"float32": "float", "float64": "double", "int32": "int", "int64": "unsigned long long"}


class CudaDialect(CDialect):
    barrier = "__syncthreads();"
    has_quick_functions = True

    def rounded(self, text: str, dtype: DType) -> str:
        return f"round_bfloat16({text})" if dtype.name == "bfloat16" else super().rounded(text, dtype)

    def store(self, buffer: str, at: str, value: str, dtype: DType) -> str:
        if dtype.name == "bfloat16":  # it is rounded already
            return f"{buffer}[{at}] = float32_to_bits({value}) >> 16;"
        return super().store(buffer, at, value, dtype)

    def extreme(self, op: str, total: str, value: str, dtype: DType) -> str:
        if dtype.name == "float32":
            return f"{op}_or_nan({total}, {value})"
        return super().extreme(op, total, value, dtype)

    def vector(self, name: str, dtype: DType, width: int) -> str:
        return f"Pack<{self.stored_type(dtype)}, {width}> {name};"

    def load_vector(self, name: str, buffer: str, at: str, dtype: DType, width: int) -> str:
        return f"load({name}, {buffer} + ({at}));"

    def store_vector(self, name: str, buffer: str, at: str, dtype: DType, width: int) -> str:
        return f"store({buffer} + ({at}), {name});"

    def quad_type(self, dtype: DType) -> str:
        return f"Quad<{self.type(dtype)}>"

    def quad(self, parts: list[str], dtype: DType) -> str:
        return f"{self.quad_type(dtype)}{{{', '.join(parts * (4 // len(parts)))}}}"

    def multiply_add(self, a: str, b: str, c: str, dtype: DType) -> str:
        return f"multiply_add({a}, {b}, {c})"

    def shuffle_xor(self, value: str, mask: int, dtype: DType) -> str:
        return f"({self.type(dtype)})__shfl_xor_sync(~0u, {value}, {mask})"

    def atomic_add(self, buffer: str, at: str, value: str, dtype: DType) -> str | None:
        cell = _ATOMIC.get(dtype.name)
        return cell and f"atomicAdd(({cell}*){buffer} + ({at}), ({cell}){value});"


def target(processors: int, in_graph: bool = True, shared_bytes: int = 0) -> Target:
    """`shared_bytes` is the most that a work group can ask for."""
    return Target(
        CudaDialect(),
        processors,
        most_threads=1024,
        shared_bytes=49152,
        subgroup=32,
        vector_bytes=ALIGNMENT,
        ballast_bytes=shared_bytes * 7 // 20,
        launch_cycles=1536 if in_graph else 12288,
    )


def kernel(launches: Sequence[Launch], fault_address: int) -> tuple[str, list[int]]:
    """The source of one kernel that performs these launches side by side, and its arguments.

    Those begin with a zero for each buffer, to be replaced by its address.
    """
    addresses = [0] * sum(len(launch.buffers) for launch in launches)
    numbers = [launch.sizes + [fault_address] * launch.checks for launch in launches]
    if len(launches) == 1:
        return _single(launches[0]), addresses + numbers[0]

    # The arguments form one table: addresses, each launch's first group, where its entry is, the entries.
    # An entry holds the number of a body, where its addresses are, and its other arguments.
    bodies: dict[str, int] = {}
    entries = [
        [bodies.setdefault(_branch(launch), len(bodies)), first_address, *rest]
        for launch, first_address, rest in zip(launches, _starts([len(x.buffers) for x in launches]), numbers)
    ]
    table = addresses + _starts([launch.groups for launch in launches])
    table += _starts([len(entry) for entry in entries], len(table) + len(launches))
    table += itertools.chain(*entries)
    lines = [
        f"  const int64_t* first = table.word + {len(addresses)};",
        f"  first += last_at_most(first, {len(launches)}, blockIdx.x);",
        f"  const int64_t *entry = table.word + first[{len(launches)}], *address = table.word + entry[1];",
        *(f"  if (entry[0] == {number}) {{\n{body}\n  }}" for body, number in bodies.items()),
    ]
    return function(launches[0], [f"const __grid_constant__ Table<{len(table)}> table"], lines), table


def _starts(lengths: list[int], first: int = 0) -> list[int]:
    return list(itertools.accumulate(lengths[:-1], initial=first))


def function(launch: Launch, parameters: list[str], lines: list[str]) -> str:
    bounds = f"{launch.threads}, {launch.resident}" if launch.resident else launch.threads
    head = f'extern "C" __global__ void __launch_bounds__({bounds}) {NAME}({", ".join(parameters)}) {{'
    return "\n".join([head, "  if (!wait_for_earlier_kernel()) return;", *lines, "}\n"])


def _single(launch: Launch) -> str:
    slots = [storage.slot for storage in launch.buffers]
    parameters = []
    for slot, (kind, name) in zip(slots, _buffers(launch)):
        updated = slot is not None and slot >= 0 and slots.count(slot) > 1
        parameters.append(f"{kind} {'' if updated else '__restrict__ '}{name}")
    parameters += [f"{kind} {name}" for kind, name in _numbers(launch)]
    lines = [
        *(f"  __shared__ {cell} {name}[{length}];" for cell, name, length in launch.shared),
        f"  const {launch.index_type} group = blockIdx.x, lane = threadIdx.x;",
        launch.body,
    ]
    return function(launch, parameters, lines)


def _branch(launch: Launch) -> str:
    lines = [
        *(f"  {kind} {name} = ({kind})address[{at}];" for at, (kind, name) in enumerate(_buffers(launch))),
        *(f"  {kind} {name} = ({kind})entry[{at}];" for at, (kind, name) in enumerate(_numbers(launch), 2)),
        f"  const {launch.index_type} group = blockIdx.x - *first, lane = threadIdx.x;",
        launch.body,
    ]
    return textwrap.indent("\n".join(lines), "  ")


def declarations(launch: Launch) -> list[tuple[str, str]]:
    return _buffers(launch) + _numbers(launch)


def _buffers(launch: Launch) -> list[tuple[str, str]]:
    """The type and the name of each."""
    return [
        (f"{'' if x in launch.written else 'const '}{CudaDialect().stored_type(x.dtype)}*", f"b{number}")
        for number, x in enumerate(launch.buffers)
    ]


def _numbers(launch: Launch) -> list[tuple[str, str]]:
    """The sizes, and then where to report a bad index."""
    sizes = [(launch.index_type, f"n{number}") for number in range(len(launch.sizes))]
    return sizes + [("int64_t*", "error")] * launch.checks
