"""Python's side of `froog.jit`: what a function reads and changes, and whether its program still holds."""

from froog.jitting.jitted import Jitted, jit

__all__ = ["Jitted", "jit"]
