"""Attention in tiles, which never holds the scores whole.

`calls` prepares the operands in the graph, and `kernels` has the arithmetic. `sweep` walks over the blocks of
scores that are not hidden, `weights` takes their exponentials, and `tiles` multiplies them. CUDA has tiles of
its own, for tensor cores.
"""
