"""The walker of every GPU, whose launches are `Launch`es."""

from __future__ import annotations

from froog.backends.gpu import skeletons
from froog.backends.gpu.launch import Launch, Target
from froog.backends.walker import Walker
from froog.compiler.plan import Kernel


class GpuWalker(Walker):
    def __init__(self, target: Target, eager: bool, vectors: bool = True) -> None:
        """Without `vectors`, the launches must work on buffers that start anywhere."""
        super().__init__(eager)
        self.target, self.vectors = target, vectors

    def generate(self, kernel: Kernel) -> list[Launch]:
        return skeletons.launches(kernel, self.target, self.eager, self.vectors)
