"""Loops and branches that `jit` compiles instead of unrolling. Start with `loops.py`."""

from froog.transforms.control import batched  # noqa: F401 (it gives `vmap` its rules)
from froog.transforms.control.loops import cond, fori_loop, scan, while_loop

__all__ = ["cond", "fori_loop", "scan", "while_loop"]
