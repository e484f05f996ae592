"""Heavy primitives that a library computes: LAPACK's factorisations, and Fourier transforms. Internal.

`froog.linalg` and `froog.fft` are written on these. They trust their callers, like those of the core.
"""
