"""The loaded C code: the runtime, the hand-written kernels, and the generated ones."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_int64, c_void_p, py_object
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from froog.backends.cpu import threads, toolchain
from froog.compiler.interface import log_kernels
from froog.compiler.plan import Storage
from froog.core.dtypes import DType

# Where CPython keeps a tuple's items, and NumPy an array's address: each follows its object's header.
TUPLE_ITEMS, ARRAY_DATA = tuple.__basicsize__, object.__basicsize__
ERROR_BYTES = 128  # at the start of a workspace

_KERNELS_PER_COMPILE = 4  # starting the compiler costs about as much as compiling this many
_addresses: dict[str, int] = {}  # of generated functions, by their text


class Library(NamedTuple):
    """Hand-written files of c/ that are compiled as one, after task.h."""

    files: tuple[str, ...]
    real: DType  # their type `real`: float32 or float64
    defines: str = ""  # C that comes before them
    only_real: bool = False  # no operand is stored in 16 bits, which leaves much less to compile


@dataclass(eq=False)
class Launch:
    """One function with its arguments. A hand-written one has a `library`; else `function` is its text."""

    function: str
    buffers: list[tuple[Storage | None, int]] = field(default_factory=list)  # with offsets, in elements
    sizes: list[int] = field(default_factory=list)
    tasks: int = 1
    grain: int = 1  # fewer tasks than this are not worth another thread
    scratch: int = 0  # bytes for each thread
    shared: int = 0  # bytes for all of them together
    streams: int = 0  # of an epilogue: see `Job` in task.h
    library: Library | None = None
    epilogue: Launch | None = None


@functools.cache
def runtime() -> Any:
    offsets = f"-DTUPLE_ITEMS={TUPLE_ITEMS}", f"-DARRAY_DATA={ARRAY_DATA}", f"-DERROR_BYTES={ERROR_BYTES}"
    library = toolchain.load(
        "".join(map(toolchain.source, ("task.h", "pool.c", "runtime.c"))), "-pthread", *offsets
    )
    library.froog_run.argtypes, library.froog_run.restype = [py_object], c_int64
    library.froog_time.argtypes, library.froog_time.restype = [py_object, c_void_p], c_int64
    return library


@contextlib.contextmanager
def borrowed_threads(library: ctypes.CDLL) -> Iterator[None]:
    """In this block kernels run on the OpenMP threads of `library`, if it has any, and our own sleep."""
    if not hasattr(library, "GOMP_parallel"):
        yield
        return
    try:
        runtime().froog_borrow_threads(library.GOMP_parallel, library.omp_get_thread_num)
        yield
    finally:
        runtime().froog_borrow_threads(None, library.omp_get_thread_num)


@functools.cache
def _own_tiles() -> tuple[int, ...]:
    return tuple(c_int64.in_dll(runtime(), f"froog_{x}").value for x in ("vector_bytes", "tile_vectors"))


def tile_shape(dtype: DType) -> tuple[int, int]:
    """The lanes of a vector, and the most vectors across a tile."""
    vector_bytes, vectors = threads.elsewhere.tiles or _own_tiles()
    return vector_bytes // dtype.itemsize, vectors


def library_source(library: Library) -> str:
    real = f"typedef {'double' if library.real.itemsize == 8 else 'float'} real;\n"
    real += f"#define REAL_BYTES {library.real.itemsize}\n#define ONLY_REAL {int(library.only_real)}\n"
    return real + library.defines + "".join(map(toolchain.source, library.files))


@functools.cache
def _library(library: Library) -> ctypes.CDLL:
    text = toolchain.source("task.h") + library_source(library)
    # Its loops are vectorised by hand, and its sums may use fused multiply-adds.
    return toolchain.load(text, "-ffp-contract=fast", "-fopenmp-simd", "-fno-builtin")


def generated_source(functions: Iterable[str]) -> str:
    named = (
        text.replace("void kernel(", f"void kernel{number}(", 1) for number, text in enumerate(functions)
    )
    return toolchain.source("task.h") + toolchain.source("math.h") + "\n" + "\n".join(named)


def _load_generated(functions: list[str]) -> None:
    library = toolchain.load(
        generated_source(functions), "-ffp-contract=off", "-fopenmp-simd", "-ftree-vectorize"
    )
    for number, text in enumerate(functions):
        _addresses[text] = _address(library[f"kernel{number}"])


def load(launches: list[Launch]) -> None:
    """Compile what is new, on all cores."""
    new = sorted(
        {x.function for x in launches if x.library is None} - _addresses.keys(), key=lambda x: (len(x), x)
    )
    groups = min(threads.count(), -(-len(new) // _KERNELS_PER_COMPILE))
    jobs: list[Any] = [functools.partial(_library, each) for each in {x.library for x in launches} if each]
    jobs += [functools.partial(_load_generated, new[group::groups]) for group in range(groups)]
    log_kernels(new)
    if len(jobs) > 1:
        with ThreadPoolExecutor(len(jobs)) as pool:
            list(pool.map(lambda job: job(), jobs))
    elif jobs:
        jobs[0]()


def address(launch: Launch) -> int:
    if launch.library is None:
        return _addresses[launch.function]
    return _address(_library(launch.library)[launch.function])


def _address(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0
