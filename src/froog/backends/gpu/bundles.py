"""Neighbouring cellwise kernels that are independent may share a launch, and so its cost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard

from froog.backends.gpu.launch import Launch
from froog.backends.gpu.walker import CountingWalker
from froog.backends.gpu.writer import GpuWriter, ceil_div
from froog.compiler.plan import Kernel, Step, Storage

_SMALL = 1 << 15  # positions
_WINDOW = 1 << 23  # cells; a larger buffer may count as several


def independent_runs(steps: Sequence[Step]) -> list[list[Step]]:
    """The steps in order, with neighbouring cellwise kernels together if none writes what another uses."""
    runs: list[list[Step]] = []
    used, written = _Places(), _Places()
    for step in steps:
        reads, writes = step.reads(), step.writes()
        follows = runs and is_cellwise(step) and is_cellwise(runs[-1][-1])
        new = set(writes) - (joins(step) & joins(runs[-1][-1]) if follows else set())
        if not follows or any(map(used.overlaps, new)) or any(map(written.overlaps, reads)):
            runs.append([])
            used, written = _Places(), _Places()
        runs[-1].append(step)
        used.add(reads + writes)
        written.add(writes)
    return runs


def is_cellwise(step: Step) -> TypeGuard[Kernel]:
    """A scatter with one write in each row, such as a token's into a cache, counts too."""
    return isinstance(step, Kernel) and step.size > 0 and step.kind in ("map", "scatter") and not step.reduced


def joins(step: Step) -> set[Storage]:
    """The concatenations of which it writes one piece. Pieces never overlap."""
    if not isinstance(step, Kernel) or step.kind != "map":
        return set()
    return {x for x in step.writes() if step.size < x.size}


class _Places:
    """Memory that has been planned: whole slots, and stretches of the arena."""

    def __init__(self) -> None:
        self._slots: set[int] = set()
        self._stretches: set[tuple[int, int]] = set()

    def add(self, storages: Sequence[Storage]) -> None:
        self._slots.update(x.slot for x in storages if x.slot is not None)
        self._stretches.update((x.offset, x.offset + x.nbytes) for x in storages if x.slot is None)

    def overlaps(self, x: Storage) -> bool:
        if x.slot is not None:
            return x.slot in self._slots
        return any(start < x.offset + x.nbytes and x.offset < end for start, end in self._stretches)


class BundlingWalker(CountingWalker):
    """Writes small kernels one after another into one, each for its own work groups."""

    def runs(self, steps: Sequence[Step]) -> list[list[Step]]:
        found: list[list[Step]] = []
        for first, *others in independent_runs(steps):
            found.append([first])
            for step in others:
                if self._fit_together([*found[-1], step]):
                    found[-1].append(step)
                else:
                    found.append([step])
        return found

    def _fit_together(self, steps: list[Step]) -> bool:
        buffers = {storage for step in steps for storage in step.reads() + step.writes()}
        are_small = all(isinstance(step, Kernel) and step.size <= _SMALL for step in steps)
        windows = sum(1 + storage.size // _WINDOW for storage in buffers)
        return are_small and windows < self.target.most_buffers

    def generate(self, *kernels: Kernel) -> list[Launch]:
        if len(kernels) == 1:
            return super().generate(*kernels)
        w, threads, groups = GpuWriter.of_several(kernels, self.target, self.generic), self.target.threads, 0
        for kernel in kernels:
            w.adopt(kernel)
            number = w.let(f"(group - {w.count(groups)}) * {threads} + lane")
            with w.block(f"if (({number} >= 0) & ({number} < {w.count(kernel.size)}))"):
                w.place(number, list(w.loops))
                w.store(kernel.stores)
            groups += ceil_div(kernel.size, threads)
        return [w.launch(groups, threads)]
