"""The walker of every GPU, whose launches are `Launch`es."""

from __future__ import annotations

from typing import Any

from froog.backends.gpu import skeletons
from froog.backends.gpu.launch import Launch, Target
from froog.backends.walker import Repeat, Walker
from froog.compiler.formulas import Formulas
from froog.compiler.index import Index
from froog.compiler.plan import Kernel, Loop, Store


class GpuWalker(Walker):
    def __init__(self, target: Target, generic: bool, vectors: bool = True) -> None:
        """Without `vectors`, the launches must work on buffers that start anywhere."""
        super().__init__(generic)
        self.target, self.vectors = target, vectors

    def generate(self, kernel: Kernel) -> list[Launch]:
        return skeletons.launches(kernel, self.target, self.generic, self.vectors)


class CountingWalker(GpuWalker):
    """Counts a loop's rounds by kernels, so that the host need not wait between them."""

    def repeat(self, loop: Loop) -> list[Any]:
        if not loop.is_counted:
            return super().repeat(loop)
        f, counter = Formulas(), loop.cell
        following = f("add", f.make("load", counter.dtype, value=counter, index=Index()), 1)
        first, last = (
            Kernel(1, stores=[Store(counter, Index(), x)]) for x in (f.constant(0, counter.dtype), following)
        )
        return [*self.generate(first), Repeat(loop, self.walk([*loop.steps, last]))]
