"""The most that any adapter is asked for. wgpu checks every kernel and dispatch against what was asked."""

from froog.compiler.memory import ALIGNMENT

MOST_GROUPS = 65535  # along one axis of a dispatch
FEWEST_BINDINGS = 8  # all that WebGPU promises, and all that wgpu 29 offers on Metal
_MOST_BYTES = 2**32 - ALIGNMENT  # cells are counted in 32 bits

CEILINGS = {
    "max-buffer-size": _MOST_BYTES,
    "max-storage-buffer-binding-size": _MOST_BYTES,
    # The rest are those of Apple's GPUs.
    "max-storage-buffers-per-shader-stage": 29,  # of Metal's 31, the sizes take one and wgpu another
    "max-compute-workgroup-storage-size": 32768,
    "max-compute-invocations-per-workgroup": 1024,
    "max-compute-workgroup-size-x": 1024,
    "max-compute-workgroups-per-dimension": MOST_GROUPS,
}
