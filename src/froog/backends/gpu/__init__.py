"""What the GPU back ends share: kernel skeletons and templates, in no particular language."""

from froog.backends.gpu.calls import layout, rewrite, step_launches
from froog.backends.gpu.launch import SCRATCH, CDialect, GpuDialect, Launch, Target, scratch_bytes
from froog.backends.gpu.skeletons import launches

__all__ = [
    "SCRATCH",
    "CDialect",
    "GpuDialect",
    "Launch",
    "Target",
    "launches",
    "layout",
    "rewrite",
    "scratch_bytes",
    "step_launches",
]
