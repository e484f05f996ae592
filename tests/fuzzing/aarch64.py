"""Compile the CPU back end for aarch64, and run jitted programs under qemu. Eager kernels are left out."""

import ctypes
import functools
import os
import struct
import subprocess
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

from froog.backends import cpu
from froog.backends.cpu import native, program, toolchain

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
_OPEN, _FIND, _READ, _RUN = range(4)
_lock = threading.Lock()


@functools.cache
def _server():
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder, "server")
        subprocess.run([COMPILER, "-O1", Path(__file__).with_suffix(".c"), "-o", binary, "-ldl"], check=True)
        line = [EMULATOR, "-L", "/usr/aarch64-linux-gnu", binary]
        server = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        _exchange(server, [_OPEN, 0], [b"\0"])  # it has started, so its file may go
    return server


def _exchange(server, numbers, blocks=(), results=()):
    server.stdin.write(struct.pack(f"{len(numbers)}q", *numbers))
    for block in blocks:
        server.stdin.write(struct.pack("q", len(block)) + bytes(block))
    server.stdin.flush()
    for memory in results:
        server.stdout.readinto(memory)
    return struct.unpack("q", server.stdout.read(8))[0]


def _ask(*request):
    with _lock:
        return _exchange(_server(), *request)


class _Library:
    def __init__(self, path):
        self.handle = _ask([_OPEN, 0], [os.fsencode(path) + b"\0"])
        self.froog_time = SimpleNamespace()
        self.froog_run = functools.partial(_run, self)
        if not self.handle:
            raise OSError(f"qemu cannot load {path}")

    def __getitem__(self, name):
        return _ask([_FIND, self.handle], [name.encode() + b"\0"])


@functools.cache
def _tile_shape(dtype):
    vector_bytes, vectors = (
        _ask([_READ, native.runtime()[f"froog_{x}"]]) for x in ("vector_bytes", "tile_vectors")
    )
    return vector_bytes // dtype.itemsize, vectors


def _run(library, arrays):
    memory = [(ctypes.c_char * x.nbytes).from_address(program.pointer(x)) for x in arrays]
    numbers = [_RUN, library["froog_run"], native.TUPLE_ITEMS, native.ARRAY_DATA, len(memory)]
    return _ask(numbers, memory, memory)


def emulate():
    os.environ["CC"] = COMPILER
    toolchain.platform = SimpleNamespace(machine=lambda: "aarch64", node=lambda: "qemu")
    toolchain.ctypes = SimpleNamespace(CDLL=_Library)
    native.tile_shape = _tile_shape
    cpu.Cpu.beats_numpy = lambda *_: False
