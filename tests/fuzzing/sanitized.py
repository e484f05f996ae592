"""Give every storage an allocation of its own, so that AddressSanitizer sees a kernel leave it."""

import ctypes
import weakref
from dataclasses import replace

import numpy as np

from froog.backends import cpu
from froog.backends.cpu import program
from froog.compiler.plan import Loop, View, every_step

_libc = ctypes.CDLL(None)


def _exact_bytes(count):
    start = ctypes.c_void_p()
    if _libc.posix_memalign(ctypes.byref(start), ctypes.c_size_t(64), ctypes.c_size_t(max(count, 1))):
        raise MemoryError
    memory = (ctypes.c_uint8 * max(count, 1)).from_address(start.value)
    weakref.finalize(memory, _libc.free, start).atexit = False
    return np.frombuffer(memory, np.uint8)[:count]


class _WithoutArena(program.CpuProgram):
    def __init__(self, plan):
        slots = 1 + max((view.storage.slot or 0 for view in plan.inputs + plan.outputs), default=-1)
        used = [storage for step in plan.setup + plan.steps for storage in step.reads() + step.writes()]
        cells = {step.cell for step in every_step(plan.steps) if isinstance(step, Loop)}  # these must stay
        inner = [storage for storage in dict.fromkeys(used) if storage.slot is None and storage not in cells]
        for slot, storage in enumerate(inner, slots):
            storage.slot, storage.offset = slot, 0
        self.own = [_exact_bytes(storage.nbytes) for storage in inner]
        super().__init__(replace(plan, outputs=plan.outputs + [View(x, (x.size,), (1,)) for x in inner]))

    def run(self, buffers):
        super().run([*buffers, *self.own])

    def prepare(self, buffers):
        super().prepare([*buffers, *self.own])


def separate_storages():
    cpu.aligned_bytes = program.aligned_bytes = _exact_bytes
    cpu.CpuProgram = _WithoutArena
